"""The figures in docs/decoder-commands.md. held_out.jsonl is `generate`'s test.jsonl."""

from pathlib import Path

import pytest

from edgellm.bundle.options import Options
from edgellm.device.build import build_firmware
from edgellm.exporter import export, plan
from edgellm.files.resources import DEMO_MODEL
from edgellm.files.textfiles import read_json, read_text
from edgellm.session.opener import start_device
from tests.e2e.test_every_core import check_image_against_plan
from tests.support import needs
from tools.commands.count import count
from tools.commands.evaluate import Scores, run_trials
from tools.commands.examples import Example, read_examples

OPTIONS = Options(name="home", schema=DEMO_MODEL / "schema.json", effort="quick", context=128)
THRESHOLD = read_json(DEMO_MODEL / "demo.json")["threshold"]


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    needs.tool("gcc")
    made = export(DEMO_MODEL, "host", tmp_path_factory.mktemp("demo"), OPTIONS)
    with start_device(made, toolchain="gcc", threads=1) as device:
        yield made, device


def test_the_folder_is_small_and_the_model_fits_a_nucleo_f446re():
    assert sum(file.stat().st_size for file in DEMO_MODEL.iterdir()) < 1_000_000
    assert plan(DEMO_MODEL, "nucleo-f446re", OPTIONS).fits


def test_held_out_templates_score_as_published(on_host):
    examples = read_examples(Path(__file__).with_name("held_out.jsonl"))
    scores = Scores.of(run_trials(*on_host, examples), THRESHOLD)
    assert scores.exact >= 0.955 and scores.wrong <= 0.005
    assert scores.rejected >= 0.99


def test_sentences_from_wikitext_are_rejected(on_host):
    lines = read_text(needs.shared_file("wikitext2-test.txt")).split("\n")[:1000]
    prose = [line for line in lines if not line.strip().startswith("=")]
    sentences = [f"{s.strip()} ." for line in prose for s in line.split(" . ") if s.count(" ") >= 3]
    fitting = [text for text in sentences if len(on_host[0].tokenizer.encode(text)) <= 60]
    trials = run_trials(*on_host, [Example(text, None) for text in fitting[:200]])
    assert [trial.is_right(THRESHOLD) for trial in trials] == [True] * 200


def test_the_longest_sentence_takes_under_30_million_instructions_and_beats_free_decoding(tmp_path):
    made = export(DEMO_MODEL, "sim-m4", tmp_path / "demo", OPTIONS)
    longest = "7" * (made.context - made.grammar.max_tokens - 1)
    with start_device(made) as device:
        usual = count(made, device, "make the kitchen a bit warmer")
        worst = count(made, device, longest)
    check_image_against_plan(build_firmware(made), made.plan)
    assert usual.prompt + usual.answer < 5_000_000
    assert worst.prompt + worst.answer < 30_000_000
    assert usual.answer < 0.7 * usual.free
