import json
from dataclasses import replace

import edgellm
from edgellm.cli import demo as demo_command
from edgellm.cli import run_command
from edgellm.files.resources import DEMO_MODEL
from tests.support import needs
from tools.home.__main__ import schema


def demo(capsys, *arguments):
    code = run_command(["demo", "--json", *arguments])
    return code, json.loads(capsys.readouterr().out)


def test_the_emulated_core_understands_commands_and_declines_the_rest(capsys):
    code, result = demo(capsys)
    assert (code, result["verified"], result["first_mismatch"]) == (0, True, None)
    assert [answer["value"] if answer["understood"] else None for answer in result["answers"]] == [
        {"device": "heating", "room": "kitchen", "action": "up"},
        {"device": "light", "room": "bedroom", "action": "set", "value": 40},
        None,
    ]
    assert 500_000 < result["answers"][0]["instructions"] < 1_200_000


def test_a_device_whose_answer_differs_fails_the_demo(capsys, monkeypatch):
    needs.tool("gcc")
    honest = demo_command.answer

    def doubtful(*arguments):
        answer = honest(*arguments)
        return replace(answer, fixed_logprob=answer.fixed_logprob - 1)

    monkeypatch.setattr(demo_command, "answer", doubtful)
    code, result = demo(capsys, "--board", "host", "--toolchain", "gcc", "--prompt", "fan on")
    assert (code, result["verified"], result["first_mismatch"]["op"]) == (6, False, "answer")


def test_a_sentence_that_is_too_long_is_refused(capsys):
    code, result = demo(capsys, "--prompt", "fan " * 41)
    assert code == 2 and "41 words" in result["error"]


def test_the_saved_model_brings_its_schema_fits_a_nucleo_and_reads_no_time_as_a_level(
    tmp_path, capsys
):
    assert demo(capsys, "--save", str(tmp_path / "home"))[0] == 0
    assert demo(capsys, "--save", str(tmp_path / "home"))[0] == 2
    export = edgellm.export(tmp_path / "home", "nucleo-f446re", tmp_path / "out")
    own, earlier = (
        json.loads(export.commands.schema),
        json.loads((DEMO_MODEL / "schema.json").read_text()),
    )
    assert own == schema() and own["required"] == earlier["required"]
    for name, field in earlier["properties"].items():
        values = own["properties"][name].get("enum", [])
        assert field == own["properties"][name] or field["enum"] == values[:-1]
    said = {
        "turn off bedroom light at nine thirty pm": ("light", "bedroom", "off"),
        "Hey Nova, could you please make the lounge lamp blue?": ("light", "lounge", "set", "blue"),
        "it's far too dark in here": ("light", "here", "up"),
        "at seven set the kitchen lihgts to sixty five percent": ("light", "kitchen", "set", 65),
    }
    for text, meaning in said.items():
        answer = edgellm.answer(export, text)
        assert (tuple(answer.value.values()), answer.accepted) == (meaning, True), text
