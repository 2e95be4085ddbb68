"""The names that are stored or released stay, however the code behind them is arranged."""

import dataclasses
import importlib.metadata
import json
from pathlib import Path

import pytest

import edgellm
from edgellm.bundle import program_file
from edgellm.bundle.stored_ops import STORED_OPS, describe_op, read_op
from edgellm.graph import ops
from edgellm.targets.kernels import KERNEL_SETS
from tests.support.surface import surface

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


@pytest.mark.parametrize("listing", sorted(HERE.glob("names-*.txt")), ids=lambda path: path.stem)
def test_every_released_name_is_still_there(listing, today):
    released = set(listing.read_text().splitlines())
    assert len(released) > 500
    assert sorted(released - today) == []


def test_the_released_imports_and_entry_points_work():
    from edgellm.spec import ModelSpec
    from edgellm.tensors import tensor_shapes

    model = edgellm.load_model(Path(edgellm.__file__).parent / "demo_model")
    assert isinstance(model.spec, ModelSpec)
    assert tensor_shapes(model.spec).keys() == model.tensors.keys()
    for name in ("edgellm.cli:main", "edgellm.pytest_plugin"):
        assert importlib.metadata.EntryPoint("", name, "").load()


def test_a_released_program_is_written_back_as_it_was_stored():
    export = edgellm.load(HERE / "0.1.0/export")
    stored = json.loads((export.path / "program.json").read_text())
    kernels = KERNEL_SETS[export.plan.kernels]
    written = program_file.describe_program(export.stored_graph, kernels, stored["offsets"])
    assert json.dumps(written) == json.dumps(stored)


def test_a_released_export_keeps_its_model_id_and_weights_when_exported_again(tmp_path):
    old = edgellm.load(HERE / "0.1.0/export")
    new = edgellm.export(old, old.board.folder, tmp_path / "new", portable=True)
    assert new.model_id == old.model_id == "47214da4bb06cf7584693c440caf2a0c"
    assert (new.path / "weights.bin").read_bytes() == (old.path / "weights.bin").read_bytes()


def test_what_a_program_leaves_out_means_what_it_did():
    released = {
        "Attention": {"window": None, "causal": True, "mask": None, "softcap": None}
        | {"slopes": None, "sink_logits": None, "selection": None, "pinned": 0, "pinned_q": None},
        "Embed": {"scale": 1.0},
        "Gate": {"other": None},
        "Head": {"blocks": 1, "scale": 1.0, "softcap": None},
        "Indexer": {"window": None, "causal": True, "mask": None},
        "Join": {"shared": False},
        "Linear": {"blocks": 1},
        "Norm": {"n_heads": 1, "center": False},
        "Quantize": {"blocks": 1},
        "Rope": {"interleaved": False, "gain": 1.0, "limit": None},
        "Store": {"window": None},
    }
    for name, defaults in released.items():
        needed = {key: 7 for key in ("out", "width", *STORED_OPS[name][1]) if key not in defaults}
        op = read_op({"op": name, **needed})
        assert {key: getattr(op, key) for key in defaults} == defaults
        assert describe_op(op) == {"op": name, **needed}


def test_every_field_of_every_op_is_stored():
    classes = dict(STORED_OPS.values())
    exported = {getattr(ops, name) for name in ops.__all__}
    concrete = {k for k in exported if isinstance(k, type) and issubclass(k, ops.Op)}
    assert concrete - {ops.Op, ops.CacheReader} == classes.keys()
    for kind, keys in classes.items():
        assert [field.name for field in dataclasses.fields(kind)] == ["out", "width", *keys]


def test_a_report_names_the_rotation_as_it_did():
    old = edgellm.load(HERE / "0.1.0/export")
    report = old.report | {"applied": {"residual rotation": 1}}
    assert not old.hidden_is_turned
    assert dataclasses.replace(old, manifest={"quantisation": report}).hidden_is_turned


def test_the_kernel_sets_keep_their_names():
    released = "portable armv6m armv7m dsp helium neon dotprod i8mm avx2 avx512"
    assert set(released.split()) <= KERNEL_SETS.keys()
