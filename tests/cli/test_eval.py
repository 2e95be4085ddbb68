import json
import re
import shutil

import numpy as np
import pytest

from edgellm.cli import run_command
from edgellm.device.native_logits import native_logits
from edgellm.errors import ToolError
from edgellm.files.resources import DEMO_MODEL
from edgellm.importers import save_model
from tests.support.exports import quick_export
from tests.support.models import layer, random_model, tiny

TEXT = "turn on the lamp in the café\nset the fan to high\n" * 12


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return quick_export(DEMO_MODEL, tmp_path_factory.mktemp("eval") / "demo", context=32).path


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = run_command(["eval", *map(str, arguments), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run


def test_max_kl_is_a_gate_that_still_gives_the_figures(demo, run):
    code, result = run(demo, "--chunks", 3)
    assert (code, result["chunks"], result["tokens"]) == (0, 3, 93)
    assert 0 < result["kl"] < 0.5 < result["top1"] <= 1 < result["float_perplexity"]
    assert run(demo, "--chunks", 3, "--max-kl", result["kl"] * 1.01) == (0, result)
    code, failed = run(demo, "--chunks", 3, "--max-kl", result["kl"] * 0.99)
    assert (code, failed["kl"]) == (7, result["kl"])
    assert "--max-kl" in failed["error"]


def test_text_scores_the_same_however_it_was_saved(demo, run, tmp_path):
    results = []
    for encoding, newline in ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"):
        path = tmp_path / f"tëxt in {encoding}.txt"
        path.write_text(TEXT, encoding=encoding, newline=newline)
        results.append(run(demo, "--text", path, "--chunks", 2))
    assert results[0] == results[1] == results[2]
    assert (results[0][0], results[0][1]["tokens"]) == (0, 30)


def test_the_table_names_each_figure(demo, capsys):
    assert run_command(["eval", str(demo), "--chunks", "1", "--tensors"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"KL divergence +0\.\d{4} +0\.\d{4}", printed)
    assert re.search(r"layers.0.ffn.down.weight +int4 +[\d,]+ +[\d.]+%", printed)


@pytest.mark.parametrize("arguments", [("--max-kl", "nan"), ("--max-kl", "-1"), ("--chunks", "0")])
def test_senseless_numbers_are_refused(demo, run, arguments):
    code, result = run(demo, *arguments)
    assert code == 2
    assert arguments[0] in result["error"]


def test_a_checkpoint_that_moved_is_named_with_model(run, tmp_path):
    save_model(random_model(tiny(layer())), tmp_path / "here")
    export = quick_export(tmp_path / "here", tmp_path / "export", context=16).path
    before = run(export, "--chunks", 2)
    shutil.move(tmp_path / "here", tmp_path / "there")
    code, result = run(export)
    assert code == 2
    assert "Pass --model" in result["error"]
    assert run(export, "--chunks", 2, "--model", tmp_path / "there") == before
    assert "other sizes" in run(export, "--model", DEMO_MODEL)[1]["error"]
    assert "no tokenizer" in run(export, "--text", __file__)[1]["error"]


@pytest.mark.parametrize("text", [False, True])
def test_a_long_job_runs_natively_with_the_simulators_figures(
    demo, run, tmp_path, monkeypatch, text
):
    (path := tmp_path / "text.txt").write_text(TEXT)
    arguments = demo, "--chunks", 2, *["--text", path] * text
    simulated = run(*arguments)
    monkeypatch.setattr("edgellm.quant.evaluation._BRIEF_MACS", 0)
    monkeypatch.setattr("edgellm.quant.evaluation.Simulator", None)
    assert simulated[0] == 0 and run(*arguments) == simulated


def test_a_native_program_that_ends_says_why(tmp_path):
    export = quick_export(random_model(tiny(layer())), tmp_path / "export", "host", context=16)
    with native_logits(export) as logits, pytest.raises(ToolError, match="read a request"):
        logits(np.zeros(17, np.int64), 0)
