"""Going back and steered draws, on the simulator and on a device. The oracle is a fresh start."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import edgellm
from edgellm import InputError, Sampler
from edgellm.device import connect
from edgellm.device.steering import mask_requests
from edgellm.session.opener import open_session
from edgellm.simulator.sampling import ONE, seed_for
from edgellm.spec import ConvSpec
from edgellm.targets.protocol import Command
from tests.support.devices import EAGER, SMALL, Line, exported, host_program
from tests.support.models import attention, layer, random_tokens, tiny

KINDS = {
    "full": {},
    "recurrent": {"spec": tiny(layer(ConvSpec(taps=3)), layer(attention(window=5))), "chunk": 4},
    "endless": {"endless": True, "context": 20},
    "old": {"steering": False},
}
EVERY = Sampler(2, 0, 0.9, 7, 1.3, 0.02, 0.5, 0.25, {3: 4.0, 95: -100}, penalise_from=2)


def export_of(kind):
    return exported("host", **{"spec": SMALL, "context": 80, "portable": True} | KINDS[kind])


@pytest.mark.parametrize("board", [None, "host"])
@pytest.mark.parametrize("kind", KINDS)
def test_any_walk_of_feeds_and_rewinds_has_the_bits_of_a_fresh_start(kind, board):
    export, rng, fed = export_of(kind), np.random.default_rng(1), []
    with open_session(export, board, **{"toolchain": "gcc"} if board else {}) as session:
        for _ in range(25):
            more = rng.integers(96, size=min(rng.integers(1, 40), 80 - len(fed))).tolist()
            session.feed(more[:3])
            session.snapshot()
            session.feed(more[3:])
            fed += more
            del fed[rng.integers(max(len(fed) - 30, 1), len(fed) + 1) :]
            session.rewind(len(fed))
            fresh = export.simulator()
            fresh.advance(fed)
            assert session.tokens == tuple(fed)
            allowed = rng.random(96) < 0.5
            assert session.draw(EVERY, (), allowed, 3) == fresh.draw(EVERY, allowed, 3)
            assert (session.logits() == fresh.logits()).all()
        with pytest.raises(InputError, match="cannot go back"):
            session.rewind(len(fed) + 1)
        if board:
            passed = edgellm.verify(export, session).passed
            assert ({"rewind", "steering"} <= set(passed)) == (kind != "old")


def test_only_the_snapshots_that_were_used_last_are_kept():
    with edgellm.start(export_of("recurrent"), toolchain="gcc") as device:
        for _ in range(6):
            device.feed([1] * 10)
            device.snapshot()
        assert [device.resumable(at) for at in (29, 30, 45, 59, 60)] == [0, 30, 40, 50, 60]
    with edgellm.start(export_of("full"), toolchain="gcc") as device:
        device.feed([1] * 10)
        assert device.resumable(7) == 7


def test_a_restart_loses_neither_a_snapshot_nor_the_settings():
    export = export_of("recurrent")
    fresh = export.simulator()
    fresh.advance([4, 5, 6])
    with Line(host_program(export)).running() as line, connect(line.port, timing=EAGER) as device:
        device.feed([4, 5, 6])
        device.snapshot()
        device.draw(EVERY, [7, 8])
        line.to_device = lambda data: (line.boot(), delattr(line, "to_device"), data)[2]
        device.rewind(3)
        assert device.draw(EVERY, n_best=2) == fresh.draw(EVERY, n_best=2)
        assert device.restarts == 1


def test_the_draws_follow_the_textbook_formulas():
    session, fed = edgellm.simulate(export_of("full")), [9, 9, 9, 20, 20, 31]
    session.feed(fed)
    sampler = Sampler(0.8, min_p=0.1, presence_penalty=-1, frequency_penalty=-0.5, penalise_from=1)
    sampler, allowed = replace(sampler, logit_bias={5: 2.5}), np.arange(96) % 3 > 0
    allowed[9] = True
    logits = session.logits() / ONE + 2.5 * (np.arange(96) == 5)
    for token, count in Counter(fed[1:]).items():
        logits[token] += 1 + 0.5 * count
    shares = np.exp(logits / 0.8) * allowed
    shares *= shares >= 0.1 * shares.max()
    seeds = (seed_for(step << 22, len(fed)) for step in range(1024))
    drawn = [session.draw(replace(sampler, seed=seed), (), allowed).token for seed in seeds]
    assert 1 < np.count_nonzero(shares) < allowed.sum()
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=96) / 1024, shares / shares.sum(), atol=2e-3
    )
    plain = session.logits() / ONE
    tokens, values = zip(*session.draw(sampler, n_best=4).logprobs, strict=True)
    assert list(tokens[1:]) == np.argsort(-plain)[:4].tolist()
    expected = plain[list(tokens)] - np.log(np.exp(plain).sum())
    np.testing.assert_allclose(np.array(values) / ONE, expected, atol=1e-3)


def test_the_penalties_of_generate_spare_the_prompt():
    session = edgellm.simulate(export_of("full"))
    session.feed(random_tokens(SMALL, 60))
    session.feed([7] * 10)
    sampler = Sampler(presence_penalty=2, frequency_penalty=2, logit_bias={7: 15})
    assert session.sample(sampler) != 7
    drawn = list(session.generate(sampler, 10))
    assert drawn[0] == 7 and set(drawn) != {7}


@pytest.mark.parametrize("board", [None, "host"])
def test_the_last_token_that_was_yielded_is_in_the_cache(board):
    with open_session(export_of("full"), board, **{"toolchain": "gcc"} if board else {}) as session:
        session.feed([1])
        tokens = session.generate(None, 9)
        drawn = next(tokens), next(tokens)
        assert session.tokens == (1, *drawn)
        with pytest.raises(InputError, match="at least one token"):
            session.draw(after=[2], allowed=np.zeros(96, bool))
        assert session.position == 3


def test_a_mask_travels_as_its_few_runs():
    few, most = np.zeros(50_000, bool), np.ones(50_000, bool)
    few[[7, 40_000]], most[33] = True, False
    assert [words for _, words in mask_requests(few, 99)] == [[0, 1 << 20, 128, 1250 | 1 << 20, 1]]
    assert len(mask_requests(most, 99)[0][1]) == 5
    noise = np.random.default_rng(0).random(50_000) < 0.5
    assert all(len(words) <= 99 for _, words in mask_requests(noise, 99))


def test_a_microcontroller_steers_only_when_asked():
    plain, steered = exported("sim-m4"), exported("sim-m4", steering=True)
    assert plain.model_id == steered.model_id and not plain.steers
    assert not (plain.path / "src/runtime/el_steer.h").exists()
    with edgellm.start(steered) as device:
        assert {"rewind", "steering"} <= set(
            edgellm.verify(steered, device, positions=9, quick=True).passed
        )
        assert device.health().stack_bytes <= steered.plan.stack_bytes + 1024


def test_a_restart_that_loses_a_snapshot_does_not_fail_verification(monkeypatch):
    export = export_of("recurrent")
    with Line(host_program(export)).running() as line, connect(line.port, timing=EAGER) as device:
        exchange = device.exchange

        def restarting(command, *arguments):
            if command == Command.RESTORE and not device.restarts:
                line.to_device = lambda data: (line.boot(), delattr(line, "to_device"), data)[2]
            return exchange(command, *arguments)

        monkeypatch.setattr(device, "exchange", restarting)
        assert "rewind" in edgellm.verify(export, device, positions=4, quick=True).passed
        assert device.restarts == 1
