"""What users made with each release still works. Never change a release's folder."""

import json
import shutil
from pathlib import Path

import pytest

import edgellm
from edgellm.graph.numerics import checksum
from tests.support import releases
from tests.support.needs import tool

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/recorded.json"))
EXPORTS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/manifest.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    return json.loads((release / "recorded.json").read_text())


def test_every_release_is_kept():
    assert [release.name for release in RELEASES][:2] == ["0.1.0", "0.2.0"]


def test_the_export_opens_and_gives_its_golden_checksums(release):
    golden = json.loads((release / "export" / "golden.json").read_text())
    rows = edgellm.load(release / "export").simulator().feed(golden["tokens"])
    assert [checksum(row) for row in rows] == golden["checksums"]


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_releases_own_firmware_builds_and_verifies(folder):
    tool("qemu-system-arm")
    positions = min(edgellm.load(folder).context, 40)
    assert edgellm.flash(folder, emulate=True, positions=positions).verified


def test_the_board_file_and_its_port_take_a_new_export(release, tmp_path):
    tool("qemu-system-arm")
    made = edgellm.export(release / "export", release / "board", tmp_path / "out")
    assert edgellm.flash(made, emulate=True, positions=8).verified


def test_the_python_program_prints_the_same(release, recorded, tmp_path):
    assert releases.python_output(release, tmp_path) == recorded["python"]


def test_the_c_program_prints_the_same_with_the_old_library_and_a_new_one(
    release, recorded, tmp_path
):
    old = edgellm.load(release / "export")
    for export in (old, edgellm.export(old, "host", tmp_path / "new")):
        assert releases.c_output(release, export, tmp_path) == recorded["c"]


def test_new_firmware_answers_the_recorded_requests_the_same(release, recorded, tmp_path):
    export = edgellm.export(release / "export", "host", tmp_path / "new")
    requests = [bytes.fromhex(text) for text in recorded["requests"]]
    assert releases.replies(export, requests) == recorded["replies"]


def test_a_change_of_arithmetic_would_be_noticed(release, recorded, tmp_path):
    copy = Path(shutil.copytree(release / "export", tmp_path / "copy"))
    header = copy / "src" / "runtime" / "el_math.h"
    header.write_text(header.read_text().replace("+ (1 << 21)", ""))
    assert releases.c_output(release, edgellm.load(copy), tmp_path) != recorded["c"]
