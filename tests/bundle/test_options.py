import hashlib
import json

import numpy as np
import pytest

import edgellm
from edgellm.api import Settings
from edgellm.bundle.options import KEPT, SETTINGS, Options, flag_of
from edgellm.cli import export as export_command
from edgellm.cli import plan as plan_command
from edgellm.files.resources import DEMO_MODEL


def flags(command):
    others = {"model", "board", "output", "as_json", "reset", "help"}
    return {param.name: param for param in command.params if param.name not in others}


def test_the_flags_and_the_typed_keywords_are_the_records_fields():
    assert set(Settings.__annotations__) == {*SETTINGS, "reset"}
    assert set(flags(export_command.command)) == set(SETTINGS)
    assert set(flags(plan_command.command)) <= set(SETTINGS)
    for name, param in flags(export_command.command).items():
        assert flag_of(name) in param.opts
        if choices := getattr(param.type, "choices", None):
            for choice in choices:
                Options.of(**{name: [choice] if param.multiple else choice})


def test_no_flag_states_a_setting_unless_it_is_given():
    context = export_command.command.make_context("export", ["m", "--board", "b", "-o", "o"])
    assert {name for name in SETTINGS if context.params[name] not in (None, ())} == set()


def test_a_default_is_stated_only_when_it_is_given():
    assert Options.of(chunk=None, types=()).stated == set()
    assert Options.of(portable=False, reset=["reserve-ram"]).stated == {
        "portable",
        "reserve_ram_bytes",
    }
    assert Options.of(reset=["all"]).stated == set(KEPT)
    assert Options(context=np.int64(9)).to_json()["context"] == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"context": "12"}, "--context must be"),
        ({"chunk": 2.5}, "--chunk must be"),
        ({"seed": 2**63}, "--seed must be"),
        ({"prefix": b"x"}, "--prefix takes text"),
        ({"name": 7}, "--name takes text"),
        ({"schema": 7}, "--schema takes a file"),
        ({"types": ["embed=int8"]}, "pairs of a pattern"),
        ({"packages": ["conan"]}, "no package called 'conan'"),
        ({"reset": ["effort"]}, "--reset does not know 'effort'"),
    ],
)
def test_a_wrong_value_is_refused_with_its_flag(settings, message):
    with pytest.raises(edgellm.InputError, match=message):
        Options.of(**settings)


def test_the_manifest_has_every_setting_and_digests_of_the_inputs(tmp_path):
    schema, text = DEMO_MODEL / "schema.json", "turn on the secret hall light " * 20
    settings = {"effort": "quick", "context": 64, "chunk": 2, "prune_vocabulary": text}
    made = edgellm.export(DEMO_MODEL, "host", tmp_path / "out", **settings)
    stored = json.loads((made.path / "manifest.json").read_text())["options"]
    assert set(stored) == set(SETTINGS)
    assert (stored["chunk"], stored["effort"], stored["portable"]) == (2, "quick", False)
    assert stored["prune_vocabulary"] == {"sha256": hashlib.sha256(text.encode()).hexdigest()}
    digest = hashlib.sha256(schema.read_bytes()).hexdigest()
    assert Options.of(schema=str(schema)).to_json()["schema"] == {"sha256": digest}
