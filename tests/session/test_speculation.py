"""Speculation on the simulator and on a runner. The oracle is the bare Simulator."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgellm
from edgellm import InputError, Sampler
from edgellm.cli import run_command
from edgellm.device import connect
from edgellm.files.resources import DEMO_MODEL
from edgellm.simulator.drafts import Matcher
from edgellm.simulator.sampling import ONE
from edgellm.spec import ConvSpec, DeltaSpec
from tests.support import models, needs, schemas
from tests.support.devices import EAGER, SMALL, Line, exported, host_program
from tests.support.exports import quick_export
from tests.support.models import attention, layer, tiny

DELTA = DeltaSpec(n_heads=4, n_key_heads=2, key_dim=13, value_dim=10, taps=4)
HYBRID = tiny(layer(ConvSpec(taps=3)), layer(DELTA), layer(attention(window=5)))
KINDS = {
    "full": {"score_rows": 4},
    "recurrent": {"spec": HYBRID, "chunk": 6},
    "endless": {"spec": HYBRID, "endless": True, "context": 20, "chunk": 16},
}
EVERY = Sampler(0.9, 0, 0.9, 7, 1.1, 0.02, -0.5, -0.25, {3: 4.0, 95: -100}, penalise_from=2)


def export_of(kind, **more):
    return exported("host", **{"spec": SMALL, "context": 80, "portable": True} | KINDS[kind] | more)


def edited_text(rng, count):
    """Tokens that often copy earlier ones, so that drafts are made, and some are wrong."""
    tokens = rng.integers(96, size=6).tolist()
    while len(tokens) < count:
        first = rng.integers(max(len(tokens) - 15, 0), len(tokens))
        tokens += [*tokens[first : first + rng.integers(2, 14)], int(rng.integers(96))]
    return tokens[:count]


def plain_reply(export, prompt, sampler, count):
    simulator, tokens = export.simulator(), []
    simulator.advance(prompt)
    for _ in range(count):
        tokens.append(simulator.sample(sampler))
        simulator.advance(tokens[-1:])
    return tokens


def walk_with_drafts(export, sessions, seed=0):
    """Every call that can meet waiting drafts, in a seeded order. Returns each session's passes."""
    rng, oracle = np.random.default_rng(seed), export.simulator()
    text, before = edited_text(rng, 200 if export.endless else 80), [s.passes for s in sessions]
    oracle.advance([1, 2, 3])
    scored = oracle.logprobs([4])
    oracle.reset()
    while (at := oracle.position) < len(text):
        tokens, action = text[at : at + rng.choice([1, 1, 1, 2, 3])], rng.integers(14)
        oracle.advance(tokens)
        allowed = rng.random(96) < 0.5
        for session in sessions:
            session.feed(tokens) if action == 0 else session.feed_ahead(tokens)
            if action == 1:
                session.snapshot()
            if action == 2 and export.plan.score_rows:
                session.score([[1, 2, 3]])
                assert session.score_logprobs(2, [4]) == scored
            assert session.draw(EVERY, (), allowed, 2) == oracle.draw(EVERY, allowed, 2)
            assert (session.logits() == oracle.logits()).all()
    passes = [session.passes - count for session, count in zip(sessions, before, strict=True)]
    oracle = export.simulator()
    oracle.advance(text[:-9])
    for session in sessions:
        session.rewind(len(text) - 9)
        assert (session.logits() == oracle.logits()).all()
    return passes


@pytest.mark.parametrize("kind", KINDS)
def test_drafts_change_no_logit_and_both_sessions_make_the_same_ones(kind):
    export = export_of(kind)
    with edgellm.start(export, toolchain="gcc") as device:
        sessions = [edgellm.simulate(export), device]
        assert {each.speculate(99) for each in sessions} == {min(export.plan.chunk - 1, 15)}
        drafted = walk_with_drafts(export, sessions)
        device.reset()
        device.speculate(0)
        [plain] = walk_with_drafts(export, [device])
        assert drafted[0] == drafted[1] < 0.9 * plain
        device.speculate(None)
        assert "speculation" in edgellm.verify(export, device).passed


@pytest.mark.parametrize("kind", ["full", "recurrent"])
def test_a_smaller_export_drafts_and_the_reply_stays_the_same(kind):
    """The same weights with another cache guess most tokens, and not all."""
    export, draft = export_of(kind), export_of(kind, kv="int16")
    with edgellm.start(export, toolchain="gcc") as device:
        for sampler in Sampler(2, seed=3, repetition_penalty=1.5), EVERY:
            expected = plain_reply(export, [5, 6], sampler, 40)
            for session in device, edgellm.simulate(export):
                session.reset()
                session.feed([5, 6])
                before = session.passes
                with edgellm.speculate(export, session, 4, draft=draft):
                    assert list(session.generate(sampler, 40)) == expected
                assert session.passes - before < (40 if sampler.steers else 28)
                assert session.drafter is None


@pytest.mark.parametrize("kind", ["full", "endless"])
def test_in_c_a_second_library_drafts_as_a_second_session_does(kind, tmp_path):
    small, sampler = export_of(kind, kv="int16"), Sampler(2, seed=3, repetition_penalty=1.5)
    big = edgellm.export(export_of(kind), "host", tmp_path / "big", name="big")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined"]
    for each in big, small:
        flags += [f"-I{each.path / 'include'}", each.path / "src" / f"{each.name}.c"]
    source = Path(__file__).parents[1] / "codegen/consumers/drafter.c"
    command = [needs.tool("gcc"), *flags, "-fno-sanitize-recover", source, "-o", tmp_path / "app"]
    subprocess.run(command, check=True)
    said = subprocess.check_output(
        [tmp_path / "app", *(e.path / "weights.bin" for e in (big, small))]
    )
    rows = [[*map(int, line.split())] for line in said.splitlines()]
    assert [row[1:] for row in rows] == [plain_reply(big, [5, 6], sampler, 40)] * 4
    session = edgellm.simulate(big)
    session.feed([5, 6])
    with edgellm.speculate(big, session, 4, draft=small):
        list(session.generate(sampler, 40))
    assert rows[0][0] == 40 and rows[2][0] <= rows[1][0] == session.passes - 1 < 28


def test_a_drafter_that_is_always_wrong_is_seldom_asked():
    export = export_of("full")
    session, sampler = edgellm.simulate(export), Sampler(5, seed=1)
    with edgellm.speculate(export, session, draft=export_of("full", seed=1)):
        session.feed([1])
        assert list(session.generate(sampler, 75)) == plain_reply(export, [1], sampler, 75)
        assert 0 < session.drafter.session.passes < 30


def test_drafts_grow_while_they_are_right_and_stop_when_they_are_not():
    def lengths(tokens):
        matcher, found = Matcher(1000), []
        for end in range(1, len(tokens) + 1):
            matcher.follow(tokens[:end])
            found.append(len(matcher.drafts(tokens[:end], ONE // 10, 15)))
        return found

    copied = lengths([*range(100)] * 2)
    assert not any(copied[:100]) and 0 < copied[102] < copied[115] < copied[-1] == 15
    teasing = lengths([token for n in range(3, 100) for token in (0, 1, 2, n)])
    assert any(teasing[:20]) and not any(teasing[2::4][-20:])


def test_a_restart_keeps_the_setting_and_loses_only_the_drafts():
    export = export_of("recurrent")
    tokens, oracle = [1, 2, 3, 4] * 5, export.simulator()
    with Line(host_program(export)).running() as line, connect(line.port, timing=EAGER) as device:
        device.speculate(2)
        for at, token in enumerate(tokens):
            if at == 10:
                line.to_device = lambda data: (line.boot(), delattr(line, "to_device"), data)[2]
            device.feed_ahead([token])
            assert (device.logits() == oracle.feed([token])[0]).all()
        assert device.restarts == 1 and device.passes == 2 + 4  # the replay, then threes


def run_json(capsys, *words):
    assert run_command(["run", *map(str, words), "--json"]) == 0
    said = capsys.readouterr()
    return json.loads(said.out), said.err


@pytest.mark.parametrize("board", [[], ["--board", "host", "--toolchain", "gcc"]])
def test_run_counts_its_passes(capsys, board):
    words = [export_of("full").path, "--tokens", "1,2,3", "--max-tokens", 60, *board]
    words += ["--temperature", 0.7, "--logit-bias", "9=9"]
    plain, drafted = (run_json(capsys, *words, "--speculate", n)[0] for n in (0, 3))
    assert plain["tokens"] == drafted["tokens"] and plain["passes"] == 60
    assert 15 <= drafted["passes"] < 40


def test_an_answer_to_a_schema_is_the_same_in_fewer_passes(capsys, tmp_path):
    tokenizer = edgellm.load_model(DEMO_MODEL).tokenizer
    model = replace(
        models.random_model(replace(HYBRID, vocab_size=tokenizer.size)), tokenizer=tokenizer
    )
    row = schemas.record(["a"], a={"type": "boolean"})
    rows = schemas.record(["r"], r={"type": "array", "items": row, "minItems": 7, "maxItems": 7})
    export = quick_export(model, tmp_path / "out", context=200, schema=rows, portable=True)
    results = [
        run_json(capsys, export.path, "--prompt", "dim", "--speculate", n, *board)[0]
        for board in ([], ["--board", "host", "--toolchain", "gcc"])
        for n in (0, 15)
    ]
    assert results[:2] == results[2:] and results[1].pop("passes") < results[0].pop("passes")
    assert results[0] == results[1]


def test_another_vocabulary_is_refused_by_name(capsys, tmp_path):
    export, other = export_of("full"), exported("host", spec=replace(SMALL, vocab_size=97))
    assert run_command(["run", str(export.path), "--tokens", "1", "--draft", str(other.path)]) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert "another vocabulary" in said and "97 tokens, not 96" in said and other.path.name in said
    model = edgellm.load_model(DEMO_MODEL)
    pruned = [
        quick_export(model, tmp_path / text, name=text, context=8, prune_vocabulary=text)
        for text in ("kitchen", "garage")
    ]
    with (
        pytest.raises(InputError, match=r"'garage' .* another vocabulary than 'kitchen'"),
        edgellm.speculate(pruned[0], edgellm.simulate(pruned[0]), draft=pruned[1]),
    ):
        pass


def test_a_microcontroller_speculates_only_when_asked(capsys):
    plain, asked = exported("sim-m4"), exported("sim-m4", speculation=True)
    assert plain.model_id == asked.model_id and not plain.speculates
    assert not (plain.path / "src/runtime/el_ahead.h").exists()
    words = "--tokens", "1", "--max-tokens", 30, "--board", "sim-m4", "--speculate", 3
    (slow, warning), (fast, silence) = (run_json(capsys, e.path, *words) for e in (plain, asked))
    assert "--speculation" in warning and "--speculation" not in silence
    assert slow["tokens"] == fast["tokens"] and fast["passes"] < slow["passes"] == 30
    with edgellm.start(asked) as device:
        assert "speculation" in edgellm.verify(asked, device, positions=9, quick=True).passed
        assert device.health().stack_bytes <= asked.plan.stack_bytes + 1024
