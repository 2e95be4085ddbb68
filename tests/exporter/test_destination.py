"""An export over an export loses nothing of the user's, wherever it is and however it ends."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import edgellm
from edgellm.errors import InputError
from edgellm.exporter import destination
from edgellm.exporter.edits import check_undigested_files
from edgellm.files.resources import DEMO_MODEL
from edgellm.progress import SILENT, Progress
from tests.support import needs

RELEASED = needs.ROOT / "tests/compat/0.1.0/export"


class Heard(Progress):
    def __init__(self):
        self.notes, self.warnings = [], []
        self.note = self.notes.append

    def warn(self, message):
        self.warnings.append(message)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("destination") / "original"
    return edgellm.export(DEMO_MODEL, "sim-m4", folder, effort="quick", context=8)


@pytest.fixture
def out(original, tmp_path):
    return Path(shutil.copytree(original.path, tmp_path / "out"))


def again(source, out, board="sim-m4", **settings):
    edgellm.export(source, board, out, progress=(heard := Heard()), **settings)
    return heard


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def append(path, text=b"/* mine */\n"):
    path.write_bytes(edited := path.read_bytes() + text)
    return edited


def test_edits_are_kept_where_no_build_and_no_later_export_reaches_them(original, out):
    names = ("src/model.c", "src/runtime/el_gate.h", "board/sim-m4/board.toml")
    first = {f"{name}.old": append(out / name, b"\n\n") for name in names}
    (out / "src/other.c").write_text("mine, at a path that the next export wants")
    (out / "zephyr").write_text("mine, where it wants a folder")
    first |= {f"{name}.old": (out / name).read_bytes() for name in ("src/other.c", "zephyr")}
    [warning] = again(original, out, name="other", packages=["zephyr"]).warnings
    assert all(name.removesuffix(".old") in warning for name in first) and "previous-1" in warning

    second = append(out / "src/other.c")
    with pytest.warns(UserWarning, match="src/other.c.*previous-2"):
        edgellm.export(original, "sim-m4", out)
    assert contents(out / "previous-1") == first
    assert contents(out / "previous-2") == {"src/other.c.old": second}
    for kept in out.glob("previous-*"):
        shutil.rmtree(kept)
    assert contents(out).keys() == contents(original.path).keys() and not (out / "zephyr").exists()


def test_line_endings_and_indentation_are_no_edit(original, out):
    for name in ("golden.json", "tokenizer/tokenizer.json"):
        reordered = dict(reversed(json.loads((out / name).read_bytes()).items()))
        (out / name).write_text(json.dumps(reordered, indent=4))
    for name, data in contents(out).items():
        if name != "weights.bin":
            (out / name).write_bytes(data.replace(b"\n", b"\r\n"))
    assert not again(out, out, context=9).warnings and not list(out.glob("previous-*"))


def test_a_released_export_is_replaced_and_its_sources_are_kept_with_a_note(tmp_path):
    out = Path(shutil.copytree(RELEASED, tmp_path / "out"))
    append(out / "src/frozen.c")
    before = contents(out)
    heard = again(out, out, "sim-m0plus")
    assert not heard.warnings and any("previous-1" in note for note in heard.notes)
    after = contents(out)
    assert json.loads(before.pop("golden.json")) == json.loads(after["golden.json"])
    for name in before.keys() - {"manifest.json", "program.json", "weights.bin", "report.html"}:
        assert before[name] in (after.get(name), after.get(f"previous-1/{name}.old")), name


def test_all_that_the_user_added_stays_as_it_was(original, out, tmp_path):
    git = [needs.tool("git"), "-C", out, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for step in ("init -q", "add .", "commit -qm first", "gc -q"):
        subprocess.run([*git, *step.split()], check=True)
    (out / "src/empty").mkdir(0o711)
    (out / "run.sh").touch(0o700)
    (out / "dangling").symlink_to("nowhere")
    (out / "outside").symlink_to(tmp_path)
    os.mkfifo(out / "pipe")
    (out / "include/model.h").chmod(0o640)
    out.chmod(0o2750)

    def state():
        added = [*(out / ".git").rglob("*"), out / "src/empty", out / "src/runtime/el_gate.h"]
        added += [out / name for name in ("run.sh", "dangling", "outside", "pipe")]
        stats = {path: path.lstat() for path in added}
        return {path: (s.st_ino, s.st_mode, s.st_mtime_ns) for path, s in stats.items()}

    before, folder = state(), out.stat()
    assert not again(original, out, context=9).warnings
    assert state() == before and out.stat()[:2] == folder[:2]
    assert (out / "include/model.h").stat().st_mode & 0o777 == 0o640
    changed = subprocess.run([*git, "diff", "--name-only"], check=True, capture_output=True)
    assert b"include/model.h" in changed.stdout


def test_a_link_in_place_of_a_file_is_never_written_through(original, out, tmp_path):
    (tmp_path / "mine.h").write_text("mine")
    (out / "include/model.h").unlink()
    (out / "include/model.h").symlink_to("../../mine.h")
    again(original, out)
    assert (out / "previous-1/include/model.h.old").resolve() == tmp_path / "mine.h"
    assert (tmp_path / "mine.h").read_text() == "mine"


def test_a_manifest_cannot_name_a_file_outside_the_export(original, out, tmp_path):
    (tmp_path / "mine").touch()
    manifest = original.manifest | {"files": ["../mine", str(tmp_path / "mine"), "", ".", 7]}
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert "manifest.json" in again(original, out).warnings[0]
    assert (tmp_path / "mine").exists()


def test_the_folder_may_be_a_link_or_the_current_one(original, out, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(out)
    again(original, tmp_path / "link", context=9)
    assert (tmp_path / "link").is_symlink() and edgellm.load(out).context == 9
    monkeypatch.chdir(out)
    again(".", ".", context=10)
    assert edgellm.load(".").context == 10


def test_the_folder_may_be_a_mount_point_in_a_read_only_parent(original, tmp_path):
    private = [needs.tool("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this kernel gives users no mount namespace")
    script = """set -e; mount -t tmpfs none "$1"; mkdir "$1/out"; mount -t tmpfs none "$1/out"
        mkdir "$1/out/lost+found"; mount -o remount,ro,bind "$1"; exec "$2" -c "$3" "$4" "$1/out"
    """
    twice = (
        "import sys, edgellm\n"
        "for n in 9, 10: print(edgellm.export(sys.argv[1], 'host', sys.argv[2], context=n).context)"
    )
    command = [*private, "sh", "-c", script, "sh", tmp_path, sys.executable, twice, original.path]
    env = os.environ | {"EDGELLM_ENGINE": "numpy"}
    assert subprocess.run(command, env=env, stdout=subprocess.PIPE).stdout.split() == [b"9", b"10"]


def test_a_kill_while_writing_leaves_the_old_export_and_nothing_else(out):
    before, names = contents(out), sorted(out.iterdir())
    script = (
        "import os, pathlib, sys; from edgellm.exporter import export\n"
        "pathlib.Path.write_bytes = lambda *_: os.kill(os.getpid(), 9)\n"
        "export(sys.argv[1], 'host', sys.argv[1])"
    )
    env = os.environ | {"EDGELLM_ENGINE": "numpy"}
    killed = subprocess.run([sys.executable, "-c", script, out], env=env)
    assert killed.returncode == -signal.SIGKILL
    for _ in range(3000):
        if sorted(out.iterdir()) != names:
            time.sleep(0.01)
    assert sorted(out.iterdir()) == names and contents(out) == before


@pytest.mark.parametrize("mishap", [SystemExit, KeyboardInterrupt])
def test_an_end_at_any_move_is_named_and_the_next_export_completes_it(
    original, tmp_path, monkeypatch, mishap
):
    new = edgellm.export(original, "sim-m4", tmp_path / "new", name="other", context=9).path
    move = shutil.move

    for last in itertools.count():
        out = Path(shutil.copytree(original.path, tmp_path / str(last)))
        edited, calls = append(out / "firmware/served_model.h"), itertools.count()

        def failing(*paths, calls=calls, last=last):
            if next(calls) == last:
                raise mishap
            return move(*paths)

        monkeypatch.setattr(shutil, "move", failing)
        with contextlib.suppress(mishap):
            with destination.installing(out, Heard()) as staged:
                shutil.copytree(new, staged, dirs_exist_ok=True)
            break
        if mishap is SystemExit:  # which stands for a kill: nothing is tidied
            with pytest.raises(InputError, match="was interrupted"):
                edgellm.load(out)
            (out / ".partial-abcd1234").mkdir()
            destination.check_destination(out, Heard())
        [kept] = out.glob("previous-*/firmware/served_model.h.old")
        assert contents(out) == contents(new) | {kept.relative_to(out).as_posix(): edited}
        assert not list(out.glob(".*"))
    assert last > 8


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("golden.json", b"[\n  1,", b"[\n  2,"),
        ("tokenizer/tokenizer.json", b'"merges":[', b'"merges":[],"x":['),
        ("tokenizer/tokenizer_config.json", b'"add_bos_token":true', b'"add_bos_token":false'),
    ],
)
@pytest.mark.parametrize("released", [False, True])
def test_a_changed_file_that_decides_results_is_named(original, tmp_path, released, name, old, new):
    out = Path(shutil.copytree(RELEASED if released else original.path, tmp_path / "out"))
    (out / name).write_bytes((out / name).read_bytes().replace(old, new))
    named = f"{Path(name).name}.* was changed"
    if released:
        with pytest.warns(UserWarning, match=named):
            check_undigested_files(edgellm.load(out), SILENT)
    else:
        with pytest.raises(InputError, match=named):
            edgellm.load(out)


def test_an_unchanged_released_export_is_flashed_without_a_warning():
    heard = Heard()
    assert edgellm.flash(RELEASED, emulate=True, positions=2, quick=True, progress=heard).verified
    assert not heard.warnings


def test_a_file_added_to_the_tokenizer_is_named_and_a_new_export_sets_it_aside(original, out):
    (out / "tokenizer/chat_template.jinja").write_text("mine")
    with pytest.raises(InputError, match="chat_template.jinja was added"):
        edgellm.load(out)
    assert "chat_template.jinja" in again(original, out).warnings[0]
