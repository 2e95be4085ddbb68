import json

import pytest

import edgellm
from edgellm.cli import run_command
from edgellm.files.resources import DEMO_MODEL
from edgellm.grammar.examples import Example
from edgellm.session.grading import Grades, Trial
from tests.support import cafe, encoders
from tests.support.exports import quick_export


def test_the_shares_are_those_counted_by_hand():
    def trial(wanted, found, confidence):
        return Trial(Example("x", wanted), found, confidence, confidence >= 0.5, found == wanted)

    on, off, named = {"to": "on"}, {"to": "off"}, {"to": "on", "name": "Bo"}
    commands = [(on, on, 0.99), (on, on, 0.45), (on, off, 0.97), (named, off, 0.45)]
    unrelated = [(None, on, confidence) for confidence in (0.0, 0.0, 0.0, 0.45, 0.98)]
    grades = Grades([trial(*each) for each in commands + unrelated], 0.5, frozenset(["name"]))
    assert (grades.accuracy, grades.as_exported) == (0.5, (0.5, 0.25, 0.25, 0.8))
    assert grades.at(0.99)[1:] == (0.25, 0, 1) and grades.trades[-1].threshold > 0.99
    assert grades.rejecting(0.8)[1:] == (0.25, 0.25, 0.8)
    assert [each[:4] for each in grades.confusions] == [
        ("to", '"on"', '"off"', 2),
        ("name", "a value", "nothing", 1),
    ]
    assert grades.calibration_error == pytest.approx((0.35 + 1.94) / 9)


def evaluate(capsys, export, path, *more):
    code = run_command(["eval", str(export.path), "--examples", str(path), "--json", *more])
    return code, json.loads(capsys.readouterr().out)


def test_it_scores_the_exports_answers_and_plots_them_in_the_report(tmp_path, capsys):
    model = encoders.random_encoder(encoders.LEVELS, n_layers=1)
    export = quick_export(model, tmp_path / "out")
    said = {text: edgellm.answer(export, text).value for text in ("a", "b c", "<script>", "fan")}
    wrong = said["<script>"] | {
        "device": {"fan": "light", "light": "fan"}[said["<script>"]["device"]]
    }
    answers = said | {"<script>": wrong, "a " * 38: wrong}
    path = cafe.write(tmp_path, [{"text": text, "answer": each} for text, each in answers.items()])
    code, result = evaluate(capsys, export, path)
    assert (code, result["accuracy"], result["too_long"], result["rejected"]) == (0, 0.6, 1, None)
    assert [each["text"] for each in result["confusions"]] == ["<script>"]
    assert evaluate(capsys, export, path, "--min-accuracy", "0.61")[0] == 7
    page = (export.path / "report.html").read_text()
    assert page.count("<polyline") == 2 and "&lt;script&gt;" in page and "<script>" not in page
    assert page.count("Memory map") == 1 and "60.0% exactly right" in page
    assert run_command(["eval", str(export.path), "--examples", str(path)]) == 0
    assert "0.5, the model's" in capsys.readouterr().out
    assert run_command(["eval", str(export.path)]) == 2
    quick_export(model, tmp_path / "out")
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "examples.jsonl",
        "out",
        "schema.json",
    ]


def test_it_scores_a_decoder_with_a_schema_too(tmp_path, capsys):
    export = quick_export(
        DEMO_MODEL, tmp_path / "out", context=128, schema=DEMO_MODEL / "schema.json"
    )
    fan = {"device": "fan", "room": "here", "action": "on"}
    rows = [("turn on the fan", fan), ("7" * 200, fan), ("tell me a joke", None)]
    path = cafe.write(tmp_path, [{"text": text, "answer": each} for text, each in rows])
    result = evaluate(capsys, export, path)[1]
    assert (result["accuracy"], result["too_long"], result["threshold"]) == (0.5, 1, None)
    assert result["thresholds"][9] == {"threshold": 0.9, "right": 0.5, "wrong": 0, "rejected": 1}
