import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from edgellm import bundle
from edgellm.bundle import load_export
from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.exporter import export, plan
from edgellm.graph.numerics import checksum
from edgellm.quant import quantise
from edgellm.targets.kernels.layout import TileLayout
from tests.support.exports import quick_export, quick_options
from tests.support.models import AWKWARD, FEATURES, random_model, random_tokens, with_tensors
from tests.support.needs import ROOT
from tools.fuzz import exports as fuzzer

MODEL = random_model(AWKWARD)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return quick_export(MODEL, tmp_path_factory.mktemp("original") / "out", "sim-m4", context=40)


@pytest.fixture
def copy(original, tmp_path):
    return Path(shutil.copytree(original.path, tmp_path / "an éxport"))


def test_an_export_repeats_byte_for_byte_and_names_no_absolute_path(original, tmp_path):
    again = quick_export(MODEL, tmp_path / "elsewhere" / "deep", "sim-m4", context=40)
    assert contents(again.path) == contents(original.path)
    for data in contents(again.path).values():
        assert bytes(tmp_path) not in data and bytes(ROOT) not in data


def test_an_export_opens_with_the_quantisers_integers_and_its_golden_checksums(original):
    made = quantise(MODEL, Options(effort="quick")).graph
    assert original.graph.ops == made.ops
    for name, integers in made.integers.items():
        for key, value in vars(integers).items():
            np.testing.assert_array_equal(getattr(original.graph.integers[name], key), value)
    golden = json.loads((original.path / "golden.json").read_text())
    rows = original.simulator().feed(golden["tokens"])
    assert golden["checksums"] == [checksum(row) for row in rows] and len(rows) == 40


@pytest.mark.parametrize("bits", ["r1 r0 c3 c2 c1 c0 c4", "c2 r3 c4 r0 c0 r2 c3 r1 c1"])
@pytest.mark.parametrize("weights", ["int4", "int5", "int8"])
def test_any_tile_layout_holds_the_same_matrix(bits, weights):
    graph = quantise(
        random_model(FEATURES["latent"]), Options(effort="quick", weights=weights)
    ).graph
    layout = TileLayout(bits)
    for name, constant in graph.constants.items():
        if constant.is_matrix:
            packed = layout.pack(constant, matrix := graph.integers[name])
            assert len(packed) == layout.size_bytes(constant)
            unpacked = layout.unpack(constant, packed, matrix.exponent)
            np.testing.assert_array_equal(unpacked.to_float(10**6), matrix.to_float(10**6))


def test_exporting_an_export_keeps_its_weights_and_settings(original, copy):
    moved = export(copy, "host", copy)
    assert (moved.board.name, moved.context, moved.model_id) == ("host", 40, original.model_id)
    tokens = random_tokens(AWKWARD, 5)
    np.testing.assert_array_equal(moved.simulator().feed(tokens), original.simulator().feed(tokens))
    with pytest.raises(InputError, match="keeps its quantised weights"):
        export(copy, "host", copy, Options(weights="int8"))


def test_an_exports_cache_type_can_change_but_no_weight_setting_is_ignored(tmp_path):
    wide = quick_export(MODEL, tmp_path / "wide", context=8, weights="int8", kv="int16")
    narrow = quick_export(MODEL, tmp_path / "narrow", context=8, weights="int8")
    assert quick_export(wide, tmp_path / "out").model_id == wide.model_id
    assert quick_export(wide, tmp_path / "out", kv="int8").model_id == narrow.model_id
    with pytest.raises(InputError, match="`weights` cannot change"):
        quick_export(wide, tmp_path / "out", weights="int4")


def test_rotated_hidden_rows_are_never_returned_as_the_checkpoints(copy):
    rotated = {"effort": "normal", "applied": {"residual rotation": 1}}
    rewrite(copy, lambda manifest: manifest | {"quantisation": rotated})
    with pytest.raises(InputError, match="hidden rows were rotated"):
        quick_export(copy, copy, score_rows=8)


def test_a_weight_budget_that_the_board_cannot_hold_is_refused_before_quantising(tmp_path):
    free = 512 * 1024 - plan(MODEL, "nucleo-f446re", quick_options()).flash_bytes
    tight = {"reserve_flash_bytes": free - 10_000, "max_weight_bytes": 10**6}
    unreadable = with_tensors(MODEL, {"embed.weight": lambda: pytest.fail("read a tensor")})
    with pytest.raises(DoesNotFitError, match="Lower --max-weight-bytes"):
        quick_export(unreadable, tmp_path / "out", "nucleo-f446re", **tight)


def test_a_failed_export_leaves_the_previous_one_whole(copy, monkeypatch):
    before = contents(copy)
    broken = with_tensors(MODEL, {"head.weight": np.full((131, 100), np.nan, np.float32)})
    with pytest.raises(InputError, match="head.weight holds NaN"):
        quick_export(broken, copy)

    for mishap in OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt():
        monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=mishap))
        with pytest.raises(type(mishap)) as raised:
            quick_export(MODEL, copy)
        assert raised.value is mishap
    assert contents(copy) == before
    assert list(copy.parent.iterdir()) == [copy]


def test_a_new_export_drops_the_old_ones_files_and_keeps_the_users(copy):
    (copy / "src" / "notes.txt").write_text("mine")
    quick_export(MODEL, copy, name="other", context=8)
    assert (copy / "src" / "notes.txt").read_text() == "mine"
    assert (copy / "src" / "other.c").exists() and not (copy / "src" / "model.c").exists()
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("file", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_an_export_is_never_replaced(tmp_path, file):
    (tmp_path / file).write_text('{"name": "my web app"}')
    with pytest.raises(InputError, match="not an export"):
        quick_export(MODEL, tmp_path)
    with pytest.raises(InputError, match="is a file"):
        quick_export(MODEL, tmp_path / file)
    assert contents(tmp_path) == {Path(file): b'{"name": "my web app"}'}


@pytest.mark.parametrize("name", ["", "9lives", "a-b", "é", "x*/int", "stdint", "el_x", "n" * 32])
def test_a_name_that_c_cannot_use_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="The name"):
        quick_export(MODEL, tmp_path / "out", name=name)


def rewrite(folder, change_manifest=dict, change_program=dict):
    """As a later release would have written it."""
    program = change_program(json.loads((folder / "program.json").read_text()))
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest = change_manifest(manifest | {"program": bundle.json_digest(program), "digest": None})
    (folder / "program.json").write_text(json.dumps(program))
    (folder / "manifest.json").write_text(
        json.dumps(manifest | {"digest": bundle.json_digest(manifest)})
    )


@pytest.mark.parametrize("key", ["format", "arithmetic"])
def test_a_newer_version_is_refused_by_name(copy, key):
    rewrite(copy, lambda manifest: manifest | {f"{key}_version": 99})
    with pytest.raises(InputError, match=f"{key} version 99.*Upgrade"):
        load_export(copy)


@pytest.mark.parametrize(
    ("change", "name"), [({"op": "Mamba"}, "the op Mamba"), ({"spin": 1}, "`spin`")]
)
def test_an_unknown_op_or_setting_is_refused_by_name(copy, change, name):
    rewrite(copy, change_program=lambda p: p | {"ops": [p["ops"][0] | change, *p["ops"][1:]]})
    with pytest.raises(InputError, match=f"{name}.*Upgrade"):
        load_export(copy).simulator()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.bin", lambda data: data[:-1], "bytes, not"),
        (
            "weights.bin",
            lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
            "damaged weights",
        ),
        ("weights.bin", lambda data: b"X" + data[1:], "damaged header"),
        ("program.json", lambda data: data.replace(b"172", b"171"), "was changed"),
        ("manifest.json", lambda data: data.replace(b'"context": 40', b'"context": 41'), "damaged"),
        ("manifest.json", lambda data: data[:200], "not valid JSON"),
    ],
)
def test_a_damaged_file_is_named(copy, file, damage, message):
    (copy / file).write_bytes(damage((copy / file).read_bytes()))
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        load_export(copy).simulator()


def test_an_export_opens_after_git_gave_it_windows_line_endings(original, copy):
    for path in (*copy.rglob("*.json"), *copy.rglob("*.toml")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    opened = load_export(copy)
    assert (opened.graph.ops, opened.board) == (original.graph.ops, original.board)


def test_the_fuzzer_finds_no_damage_that_crashes_or_passes(tmp_path):
    assert not list(fuzzer.findings(range(60), tmp_path))


def test_two_exports_to_one_folder_at_once_leave_one_of_them_whole(original, tmp_path):
    def work(context):
        export(original, "host", tmp_path / "out", Options.of(context=context))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [8, 9, 10, 11]))
    left = load_export(tmp_path / "out")
    assert f"MODEL_CONTEXT {left.context}u" in (left.path / "include" / "model.h").read_text()
    assert left.graph.ops == original.graph.ops
    assert list(tmp_path.iterdir()) == [left.path]
