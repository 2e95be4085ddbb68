"""`chat`, and the text options of `run` and `export`."""

import io
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from edgellm.bundle import load_export
from edgellm.cli import run_command
from edgellm.device import Device
from edgellm.lower import lower
from edgellm.quant.vocabulary import prune_vocabulary
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.reference import FloatRun
from edgellm.simulator.sampling import Sampler
from tests.support import needs
from tests.support.exports import quick_export, stories_export
from tests.support.text import text_model

SAMPLE = "Once upon a time, there was a little girl.\nShe loved to play in the park.\n"
ON_DEVICE = ("--board", "host", "--toolchain", "gcc")


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return stories_export(tmp_path_factory.mktemp("stories"), "host", context=64).path


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    return quick_export(text_model("qwen"), tmp_path_factory.mktemp("chat"), context=100)


@pytest.fixture
def chat(capsys, monkeypatch):
    def chat(lines, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(lines))
        return run_command(["chat", *map(str, arguments)]), *capsys.readouterr()

    return chat


@pytest.fixture
def cli(capsys):
    def cli(*arguments):
        return run_command([*map(str, arguments), "--json"]), json.loads(capsys.readouterr().out)

    return cli


def test_chat_keeps_its_turns_until_asked_and_a_device_says_the_same(chatty, chat):
    needs.tool("gcc")
    simulated, expected = SimulatedDevice(chatty), []
    for message, first in ("the cat", True), ("é <|im_end|>", False):
        simulated.feed(chatty.chat.encode_turn(message, first=first, system="A" if first else None))
        expected.append(chatty.tokenizer.decode(simulated.generate(None, 5)) + "\n")
    lines = "\ufeffthe cat\r\n\né <|im_end|>\n/new\nthe cat"
    for target in (), ON_DEVICE:
        code, shown, _ = chat(lines, chatty.path, "--max-tokens", 5, "--system", "A", *target)
        assert (code, shown) == (0, "".join([*expected, expected[0]]))


def test_chat_outlives_a_full_context_and_an_overlong_message(chatty, chat):
    once = chat("the cat\n", chatty.path)[1]
    code, shown, notes = chat("the cat\n" + "1" * 200 + "\nthe cat\n" * 2, chatty.path)
    assert (code, shown) == (0, once * 3)
    assert "a new chat begins" in notes and "Shorten it" in notes


def test_chat_without_a_template_continues_each_line(stories, chat):
    code, shown, _ = chat("Once upon\n" * 2, stories, "--stop", ",")
    assert (code, shown) == (0, " a time\n" * 2)
    code, _, error = chat("", stories, "--system", "A")
    assert code == 2 and "no chat template" in error


def test_run_reports_the_device_tokens_and_ends_at_a_stop_string(stories, cli, monkeypatch):
    arguments = "run", stories, "--prompt", "Once upon", "--stop", "little g", "--stop", "zebra"
    code, result = cli(*arguments, *ON_DEVICE)
    assert (code, result["text"]) == (0, " a time, there was a ")
    assert cli(*arguments) == (0, result)
    monkeypatch.setattr(Device, "encode", lambda *_: [1, 2])
    code, result = cli(*arguments, *ON_DEVICE)
    assert (code, result["prompt_tokens"]) == (6, [1, 2])


def test_the_penalty_reduces_repeats_in_float_and_in_the_simulator(stories, cli):
    checkpoint = needs.shared_file("stories260K.bin")
    for model in stories, checkpoint:
        arguments = "run", model, "--tokens", "1", "--max-tokens", 60, "--repetition-penalty"
        plain, penalised = (set(cli(*arguments, penalty)[1]["tokens"]) for penalty in (1, 2))
        assert len(penalised) > len(plain) + 5
    assert cli(*arguments, 0.5)[0] == cli(*arguments, 1, "--stop", "a")[0] == 2


@pytest.mark.parametrize("tied", [True, False])
def test_pruning_keeps_the_logits_and_reports_their_kl(tied):
    model = text_model("llama2", tied_head=tied)
    pruning = prune_vocabulary(model, "the cat sat on it")
    small, kept = pruning.model, list(pruning.kept)
    ids = small.tokenizer.encode("the cat sat on it")
    pruned = FloatRun(lower(small)).feed(ids).astype(float)
    full = FloatRun(lower(model)).feed([kept[token] for token in ids])[:, : model.n_tokens]
    np.testing.assert_allclose(pruned, full[:, kept], atol=1e-4)
    p, q = (np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) for x in (pruned, full.astype(float)))
    assert pruning.kl() == pytest.approx((p * np.log(p / q[:, kept])).sum(axis=1).mean(), rel=1e-3)
    assert [kept[token] for token in small.stop_tokens] == list(model.stop_tokens)


def test_a_pruned_export_saves_what_it_says_and_still_runs_and_evaluates(stories, cli, tmp_path):
    (text := tmp_path / "mon texte é.txt").write_text(SAMPLE, encoding="utf-16", newline="\r\n")
    files = needs.shared_file("stories260K.bin"), "--tokenizer", needs.shared_file("tok512.bin")
    options = "--board", "host", "--context", 64, "--prune-vocabulary", text
    code, result = cli("export", *files, *options, "--effort", "quick", "-o", out := tmp_path / "o")
    report = result["quantisation"]["vocabulary"]
    saved = load_export(stories).plan.flash_bytes - result["flash_bytes"]
    assert (code, report["full_tokens"]) == (0, 512) and 0 < report["kl"] < 2
    assert report["flash_saved_bytes"] == pytest.approx(saved, abs=600) and saved > 3000
    assert cli("plan", *files, *options)[1]["flash_bytes"] == result["flash_bytes"]
    answer = cli("run", out, "--prompt", "Once upon a", "--max-tokens", 9, *ON_DEVICE)[1]
    assert answer["text"].startswith(" time, there was a little g")
    assert cli("eval", out, "--chunks", 2)[1]["kl"] < 0.5
    assert "export the checkpoint again" in cli("plan", out, *options)[1]["error"]
    text.write_text("")
    assert "is empty" in cli("plan", *files, *options)[1]["error"]


def test_run_wraps_a_prompt_in_the_template_and_takes_the_samplers(chatty, cli):
    arguments = "run", chatty.path, "--chat", "--prompt", "a <|im_end|>", "--max-tokens", 3
    code, result = cli(*arguments, "--logit-bias", "70=100", "--min-p", 0.1)
    expected = chatty.chat.encode_turn("a <|im_end|>", first=True)
    assert (code, result["prompt_tokens"], result["tokens"]) == (0, expected, [70] * 3)


def test_a_device_runs_without_the_weights_in_this_process(chatty, cli, chat, monkeypatch):
    needs.tool("gcc")
    monkeypatch.setattr("edgellm.bundle.blob.read", None)
    assert cli("run", chatty.path, "--prompt", "a", "--max-tokens", 2, *ON_DEVICE)[0] == 0
    assert chat("a\n", chatty.path, "--max-tokens", 2, *ON_DEVICE)[0] == 0


def test_at_a_terminal_a_paste_is_one_message_and_each_chat_has_its_seed(chatty, chat, capsys):
    options = "chat", str(chatty.path), "--temperature", "1", "--max-tokens", "8"
    with (
        create_pipe_input() as keys,
        create_app_session(keys, DummyOutput()),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
        keys.send_text("\x1b[200~the\rcat\x1b[201~\r/new\rthe\r\x04")
        assert run_command(options) == 0
    shown, notes = capsys.readouterr()
    first, second = map(int, re.findall(r"--seed (\d+)", notes))
    session = SimulatedDevice(chatty)
    session.feed(chatty.chat.encode_turn("the\ncat", first=True))
    assert first != second
    assert shown.startswith(chatty.tokenizer.decode(session.generate(Sampler(1, seed=first), 8)))
    assert chat("the\n", *options[1:]) == chat("the\n", *options[1:], "--seed", 0)
