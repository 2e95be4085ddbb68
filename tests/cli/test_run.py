"""plan, export, run and score, as scripts use them."""

import json
import re

import numpy as np
import pytest

from edgellm.bundle import load_export
from edgellm.cli import run_command
from edgellm.files import resources
from edgellm.simulator.sampling import ONE
from tests.support.exports import quick_export, stories_export
from tests.support.models import AWKWARD, FEATURES, random_model
from tests.support.needs import shared_file


@pytest.fixture
def cli(capsys):
    def call(*arguments, code=0):
        found = run_command([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert found == code, output.err
        return json.loads(output.out)

    return call


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return stories_export(
        tmp_path_factory.mktemp("stories") / "out", "host", context=48, score_rows=24
    ).path


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return quick_export(
        random_model(AWKWARD), tmp_path_factory.mktemp("bare") / "out", context=8
    ).path


def test_plan_says_what_export_then_does(cli, tmp_path):
    flags = [
        resources.DEMO_MODEL,
        "--board",
        "sim-m3",
        "--context",
        40,
        "--tensor-type",
        "embed=int8",
    ]
    planned = cli("plan", *flags, "--reserve-ram", "4K")
    made = cli(
        "export", *flags, "--reserve-ram", "0x1000", "--effort", "quick", "-o", tmp_path / "a b"
    )
    assert planned["fits"] and planned.items() <= made.items()
    assert {"max_context", "weight_bytes", "flash_bytes", "ram_bytes"} <= planned.keys()
    assert load_export(tmp_path / "a b").graph.constants["embed.weight"].encoding == "int8"


def test_a_model_that_does_not_fit_gives_exit_code_3_and_its_plan(cli, tmp_path):
    flags = [resources.DEMO_MODEL, "--board", "sim-m4", "--context", 100_000]
    for result in (
        cli("plan", *flags, code=3),
        cli("export", *flags, "-o", tmp_path / "x", code=3),
    ):
        assert not result["fits"] and f"--context {result['max_context']}" in result["error"]
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_runs_in_float_and_tells_the_published_story(cli):
    flags = ["--tokenizer", shared_file("tok512.bin"), "--prompt", "", "--max-tokens", 200]
    text = cli("run", shared_file("stories260K.bin"), *flags)["text"]
    assert text.startswith(
        "Once upon a time, there was a little girl named Lily. She loved to play"
    )
    assert text.endswith("Lily didn't want to help her mom, so she")


def test_the_device_and_the_simulator_draw_the_same_tokens_until_the_context_is_full(cli, stories):
    flags = ["run", stories, "--prompt", "Once upon a time", "--temperature", 0.9, "--seed", 5]
    simulated = cli(*flags)
    assert cli(*flags, "--board", "host") == simulated != cli(*flags, "--seed", 6)
    assert simulated["prompt_tokens"] == [1, 403, 407, 261, 378]
    assert len(simulated["tokens"]) == 48 - 5 + 1


def test_ids_need_no_tokenizer_and_logits_are_saved_under_the_name_given(cli, bare, tmp_path):
    result = cli(
        "run", bare, "--tokens", "3, 1,130", "--max-tokens", 0, "--logits", tmp_path / "rows"
    )
    assert result == {"prompt_tokens": [3, 1, 130], "tokens": [], "text": None, "passes": 0}
    saved = np.load(tmp_path / "rows")
    assert saved.dtype == np.float32
    np.testing.assert_array_equal(saved * ONE, load_export(bare).simulator().feed([3, 1, 130]))


def test_a_prompt_follows_a_prefix_without_a_second_start_token(cli, stories, tmp_path):
    cli(
        "export",
        stories,
        "--board",
        "host",
        "--prefix",
        "Once upon a time",
        "-o",
        tmp_path / "held",
    )
    whole = cli("run", stories, "--prompt", "Once upon a time there was", "--max-tokens", 12)
    held = cli("run", tmp_path / "held", "--prompt", "there was", "--max-tokens", 12)
    assert (held["prompt_tokens"], held["tokens"]) == (whole["prompt_tokens"][5:], whole["tokens"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either --prompt or --tokens"),
        (["--prompt", "hi"], "no tokenizer"),
        (["--tokens", "1,x"], "'x', which is not an id"),
        (["--tokens", "131"], "131 is outside the vocabulary"),
        (["--tokens", "-1"], "-1 is outside the vocabulary"),
        (["--tokens", "1," * 9], "takes 9 tokens.*holds 8"),
        (["--tokens", "1", "--temperature", "-1"], "temperature is -1"),
        (["--tokens", "1", "--board", "host", "--port", "loop://"], "only one"),
        (["--tokens", "1", "--board", "z80"], "z80"),
        (["--tokens", "1", "--colour"], "--colour"),
    ],
)
def test_bad_usage_gives_exit_code_2_and_names_the_cause(cli, bare, flags, message):
    assert re.search(message, cli("run", bare, *flags, code=2)["error"])


def test_causal_scores_are_those_of_separate_runs_and_equal_on_the_device(cli, stories):
    state, questions, choices = (
        "Tom has a red ball.",
        ["He is", "The ball was"],
        ["happy", "very big"],
    )
    flags = ["score", stories, "--state", state]
    flags += [f"--question={text}" for text in questions] + [f"--choice={text}" for text in choices]
    result = cli(*flags)
    assert cli(*flags, "--board", "host") == result
    export = load_export(stories)
    for answer in result["questions"]:
        assert len(answer["hidden"]) == 64
        assert answer["choices"] == sorted(answer["choices"], key=lambda entry: -entry["logprob"])
        for entry in answer["choices"]:
            tokens = export.tokenizer.encode(f"{state} {answer['question']} {entry['choice']}")
            count = len(export.tokenizer.encode(entry["choice"], start=False))
            rows = export.simulator().feed(tokens)[-count - 1 : -1] / ONE
            logprobs = rows[range(count), tokens[-count:]] - np.log(np.exp(rows).sum(axis=1))
            assert entry["logprob"] == pytest.approx(logprobs.sum(), abs=2e-3)


def test_the_set_mask_lets_the_state_read_the_questions(cli, stories):
    flags = ["score", stories, "--state", "Tom ran.", "--question", "He is", "--choice", "happy"]
    alone = cli(*flags, "--mask", "set")
    both = cli(*flags, "--mask", "set", "--question", "She was")
    assert both == cli(*flags, "--mask", "set", "--question", "She was", "--board", "host")
    assert alone["questions"][0]["hidden"] != both["questions"][0]["hidden"]
    assert "same token" in cli(*flags, "--mask", "set", "--choice", "happy dog", code=2)["error"]
    assert "--score-rows" in cli(*flags, "--question", "and on " * 20, code=2)["error"]


def test_a_model_that_is_not_causal_refuses_to_generate(cli, tmp_path):
    export = quick_export(random_model(FEATURES["non_causal"]), tmp_path / "out", context=16)
    assert export.plan.score_rows == 16
    assert "not causal" in cli("run", export.path, "--tokens", "1", code=2)["error"]
