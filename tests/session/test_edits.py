"""An edit to a board or to an export's sources is built, or it is named as not built."""

import shutil
from pathlib import Path

import pytest

import edgellm
from edgellm.device.build import build_firmware
from edgellm.errors import ToolError
from edgellm.session.opener import export_for_board
from tests.exporter.test_destination import RELEASED, Heard, append
from tests.support.devices import SMALL, copy_of, exported
from tests.support.exports import quick_export
from tests.support.models import random_model

EDIT = b"\n#error planted\n"


@pytest.fixture(params=["today's", "released"])
def own(request, tmp_path):
    """An export for a user's board, and that board's folder."""
    board = Path(shutil.copytree(RELEASED.parent / "board", tmp_path / "frozen"))
    if request.param == "released":
        return edgellm.load(shutil.copytree(RELEASED, tmp_path / "out")), board
    return quick_export(random_model(SMALL), tmp_path / "out", board, context=8), board


def opened(export, board):
    """The port that would be built, and all that was said."""
    with export_for_board(export, board, heard := Heard()) as planned:
        port = b"".join(path.read_bytes() for path in planned.path.glob("firmware/*.c"))
    return port, " ".join(heard.warnings + heard.notes)


def test_an_unchanged_board_builds_the_export_itself(own):
    export, board = own
    for named in (None, board, export.board.folder):
        with export_for_board(export, named, heard := Heard()) as planned:
            assert planned is export and not heard.warnings


def test_an_edit_in_the_boards_own_folder(own, monkeypatch):
    export, board = own
    append(board / "port.c", EDIT)
    port, said = opened(export, None)
    expected = "is not built: port.c" if export.digests else "export again to build that"
    assert EDIT not in port and expected in said
    monkeypatch.chdir(board.parent)
    for named in (board, "frozen"):  # which is the board's name too
        port, said = opened(export, named)
        assert EDIT in port and "has changed in port.c" in said


def test_an_edit_in_the_exports_copy_of_the_board(own):
    export, _ = own
    append(export.board.folder / "port.c", EDIT)
    port, said = opened(export, None)
    assert EDIT not in port and "is not built: port.c" in said
    assert EDIT in opened(export, export.board.folder)[0]


def test_an_edit_in_the_exports_firmware_is_built(own):
    export, _ = own
    append(export.path / "firmware/port.c", EDIT + "/* 20 °C */".encode("latin-1"))
    port, said = opened(export, None)
    assert EDIT in port
    assert ("What is built is" in said) == (not export.digests)  # which copy was edited is unknown


def test_another_board_names_the_edits_that_it_leaves_out(own):
    export, _ = own
    append(export.path / "src/runtime/el_gate.h")
    (export.path / "firmware/mine.c").touch()
    names = ": firmware/mine.c, src/runtime/el_gate.h" if export.digests else ""
    assert f"are not built{names}" in opened(export, "sim-m3")[1]


def test_python_and_pytest_hear_of_it_without_a_progress(tmp_path):
    export = copy_of(exported("sim-m4"), tmp_path / "out", "src/small.c", lambda c: c + EDIT)
    with (
        pytest.warns(UserWarning, match="not built: src/small.c"),
        export_for_board(export, "host"),
    ):
        pass


def test_an_edit_to_a_file_that_the_sources_include_is_built(tmp_path):
    include = b'#include "../../mine.def"\n'
    export = copy_of(exported("host"), tmp_path / "out", "src/small.c", lambda c: c + include)
    (tmp_path / "mine.def").touch()
    build_firmware(export, "gcc", more_flags=["-O0"])
    append(tmp_path / "mine.def", EDIT)
    with pytest.raises(ToolError, match="planted"):
        build_firmware(export, "gcc", more_flags=["-O0"])
