"""The public Python API."""

import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

import edgellm
from edgellm.api import Loading
from edgellm.device.loaders import FlashOptions
from edgellm.files.resources import DEMO_MODEL
from tests.support.models import AWKWARD, random_model
from tests.support.needs import tool


def test_a_program_plans_exports_loads_simulates_flashes_and_verifies(tmp_path):
    model, settings = random_model(AWKWARD), {"context": 12, "types": [("head", "int8")]}
    made = edgellm.export(model, "host", tmp_path / "out", effort="quick", **settings)
    assert (
        edgellm.load(tmp_path / "out").plan == made.plan == edgellm.plan(model, "host", **settings)
    )
    assert edgellm.flash(tmp_path / "out").positions == 12
    simulated, sampler = edgellm.simulate(made), edgellm.Sampler(temperature=1, seed=4)
    with edgellm.start(made) as device:
        for target in (simulated, device):
            target.feed([1, 2, 3])
            for wrong in ("12", [1.5]):
                with pytest.raises(edgellm.InputError, match="whole numbers"):
                    target.feed(wrong)
        assert list(device.generate(sampler, 5)) == list(simulated.generate(sampler, 5))
        np.testing.assert_array_equal(device.logits(), simulated.logits())
        assert edgellm.verify(made, device, positions=3).verified
        other = edgellm.export(made, "host", tmp_path / "other", context=13)
        with pytest.raises(edgellm.MismatchError, match="other firmware"):
            edgellm.verify(other, device)


def test_flash_keeps_a_deployment_and_enforces_require_gpu(tmp_path, monkeypatch):
    tool("make")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    made = edgellm.export(
        random_model(AWKWARD), "host", tmp_path / "out", effort="quick", context=8
    )
    assert edgellm.flash(made, build_on_board=True).verified
    assert edgellm.load(tmp_path / "edgellm" / "model" / "current").model_id == made.model_id
    with pytest.raises(edgellm.ToolError, match="has no GPU"):
        edgellm.flash(made, require_gpu=True)


def test_a_model_is_built_from_public_names_with_a_tokenizers_path():
    demo = edgellm.load_model(DEMO_MODEL)
    tensors = {name: demo.tensor(name) for name in demo.tensors}
    built = edgellm.build_model(demo.spec, tensors, tokenizer=DEMO_MODEL / "tokenizer.json")
    assert built.tokenizer.encode("dim the hall") == demo.tokenizer.encode("dim the hall")


def test_the_typed_keywords_for_loading_are_those_that_the_options_have():
    assert set(Loading.__annotations__) == {f.name for f in fields(FlashOptions)}


def test_an_unknown_setting_is_refused_by_name():
    with pytest.raises(edgellm.InputError, match="`contxet`"):
        edgellm.plan(random_model(AWKWARD), "host", contxet=8)


def test_every_public_name_exists_and_none_is_a_module():
    assert not [name for name in edgellm.__all__ if type(getattr(edgellm, name)) is type(sys)]


def test_help_imports_no_heavy_library():
    script = "import sys; from edgellm.cli import run_command\n"
    script += "run_command(['--help']); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "Commands:" in imported and not imported & {"numpy", "rich", "jinja2", "tvm", "serial"}


def test_slow_libraries_load_only_for_the_models_that_need_them():
    script = "import sys, edgellm.exporter; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in imported and not imported & {"ml_dtypes", "tvm"}
