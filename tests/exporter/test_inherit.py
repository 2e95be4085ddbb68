"""Exporting an export again keeps its settings, also those that its manifest does not list."""

import json
import shutil

import pytest

import edgellm
from edgellm.bundle import json_digest
from edgellm.bundle.options import KEPT, SETTINGS
from edgellm.cli import run_command
from edgellm.files.resources import DEMO_MODEL
from edgellm.session.opener import export_for_board
from tests.support.models import AWKWARD, random_model

ALL = {
    "name": "home",
    "host_tokenizer": True,
    "prefix": "dim the",
    "schema": DEMO_MODEL / "schema.json",
    "packages": ["zephyr"],
    "kv": "int16",
    "context": 96,
    "chunk": 3,
    "score_rows": 8,
    "portable": True,
    "reserve_ram_bytes": 4096,
    "reserve_flash_bytes": 8192,
}
# No export without a record of its options has these.
LATER = {
    "steering": True,
    "speculation": True,
    "shortlist": 64,
    "max_string": 9,
    "max_items": 2,
    "schema_style": "spaced",
}
FOR_A_PICO = {"updatable": True, "cores": 1, "weights_in": "flash", "fast_library": True}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inherit") / "original"
    return edgellm.export(DEMO_MODEL, "sim-m4", folder, effort="quick", **ALL)


def without_record(export, folder):
    shutil.copytree(export.path, folder)
    manifest = {key: value for key, value in export.manifest.items() if key != "options"}
    manifest["digest"] = json_digest(manifest | {"digest": None})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return edgellm.load(folder)


@pytest.mark.parametrize("recorded", [True, False])
def test_every_setting_is_kept_and_listed(original, tmp_path, recorded):
    elsewhere = {*LATER, *FOR_A_PICO}
    assert set(ALL) == set(KEPT) - {"system", "endless"} - elsewhere  # two exclude some of these
    source = original if recorded else without_record(original, tmp_path / "old")
    again = edgellm.export(source, "sim-m4", tmp_path / "again")
    assert set(again.kept) == set(ALL)
    assert (again.model_id, again.plan) == (original.model_id, original.plan)
    assert again.manifest["files"] == original.manifest["files"]
    if recorded:
        assert again.manifest["options"] == original.manifest["options"]


@pytest.mark.parametrize(("board", "settings"), [("sim-m4", LATER), ("pico2", FOR_A_PICO)])
def test_the_later_settings_are_kept_too(original, tmp_path, board, settings):
    first = edgellm.export(original, board, tmp_path / "first", **settings)
    again = edgellm.export(first, board, tmp_path / "again")
    assert set(again.kept) >= set(settings)
    assert again.plan == first.plan != edgellm.plan(original, board)


@pytest.mark.parametrize("name", ALL)
def test_a_setting_that_is_reset_is_as_if_it_had_never_been_given(original, name):
    others = {key: value for key, value in ALL.items() if key != name}
    fresh = edgellm.plan(DEMO_MODEL, "sim-m4", **others)
    assert edgellm.plan(original, "sim-m4", reset=[name]) == fresh
    assert name in ("name", "packages") or fresh != original.plan


def test_flags_turn_settings_off_and_the_rest_are_listed(original, tmp_path, capsys):
    off = "--no-portable --no-host-tokenizer --score-rows 0 --reserve-ram 0 --reset package"
    out = tmp_path / "out"
    words = ["export", str(original.path), "--board", "sim-m4", "-o", str(out), "--json"]
    assert run_command([*words, *off.split(), "--prefix", "", "--reset", "name"]) == 0
    said = capsys.readouterr()
    kept = ["schema", "kv", "context", "chunk", "reserve_flash_bytes"]
    assert json.loads(said.out)["kept"] == kept
    assert "--schema, --kv int16, --context 96, --chunk 3" in " ".join(said.err.split())
    made = edgellm.load(out)
    assert (made.name, made.plan.kernels, made.tokenizes) == ("model", "dsp", True)
    assert not (made.graph.prefix or made.plan.score_rows or (out / "zephyr").exists())


def test_an_endless_export_says_how_to_make_it_score(tmp_path):
    made = edgellm.export(DEMO_MODEL, "host", tmp_path / "a", effort="quick", endless=True)
    assert edgellm.export(made, "host", tmp_path / "b").endless
    with pytest.raises(edgellm.InputError, match="Add --no-endless"):
        edgellm.plan(made, "host", score_rows=4)
    assert edgellm.plan(made, "host", score_rows=4, endless=False).score_rows == 4


def test_a_package_is_left_out_with_a_warning_where_it_has_no_use(original, tmp_path):
    progress, warnings = edgellm.Progress(), []
    progress.warn = warnings.append
    made = edgellm.export(original, "host", tmp_path / "out", progress=progress)
    assert made.manifest["options"]["packages"] == list(SETTINGS["packages"].default)
    assert any("--package is left out" in warning for warning in warnings)


@pytest.mark.parametrize("board", ["sim-m4", "nucleo-f446re"])
def test_an_automatic_chunk_of_an_old_export_stays_automatic(tmp_path, board):
    context = min(edgellm.plan(random_model(AWKWARD), board).max_context, 1000)
    made = edgellm.export(
        random_model(AWKWARD), board, tmp_path / "a", effort="quick", context=context
    )
    assert (made.plan.chunk < 8) == (board != "sim-m4")
    assert edgellm.plan(without_record(made, tmp_path / "old"), "host").chunk == 128


def test_a_copy_for_a_smaller_board_gives_up_what_does_not_fit(tmp_path):
    settings = {"context": 64, "chunk": 64, "reserve_ram_bytes": 2**20, "portable": True}
    made = edgellm.export(DEMO_MODEL, "sim-m4", tmp_path / "a", effort="quick", **settings)
    with export_for_board(made, "nucleo-f446re") as copy:
        assert (copy.model_id, copy.plan.kernels) == (made.model_id, "portable")
        assert copy.plan.chunk < 64
