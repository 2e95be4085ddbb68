"""A loader that is any command, and the user's leave to run it."""

import json
import os
import random
import re
import shutil
import sys

import pytest

from edgellm.cli import run_command
from edgellm.device import hardware, load_command
from edgellm.device.images import Images
from edgellm.device.probes import Unavailable
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.targets.board_loaders import LoadCommand
from edgellm.targets.boards import load_board
from tests.support import needs
from tests.support.devices import Line, exported, host_program
from tests.support.real_boards import echo_image

GUIDE = (needs.ROOT / "docs" / "boards.md").read_text(encoding="utf-8")
TEENSY = json.loads(re.search(r"^command = (.*)$", GUIDE, re.MULTILINE)[1])


def board_loaded_by(folder, words):
    text = (resources.BOARDS / "nucleo-f446re" / "board.toml").read_text()
    loader = f'[[loaders]]\nkind = "command"\ncommand = {json.dumps(words)}\n'
    (folder / "mine").mkdir(exist_ok=True)
    (folder / "mine" / "board.toml").write_text(text.partition("[[loaders]]")[0] + loader)
    return folder / "mine"


@pytest.fixture
def flash(desk, capsys, monkeypatch):
    """Gives the exit code, the JSON, and the arguments of each run of the made-up Teensy loader."""
    log, tool = desk.folder / "log", desk.folder / "bin" / TEENSY[0]
    tool.write_text(
        f"#!{sys.executable} -IS\nimport json, sys\n"
        f"print(json.dumps(sys.argv[1:]), file=open({str(log)!r}, 'a'))\n"
        "sys.exit('--fail' in sys.argv and 'Unable to open device')\n"
    )
    tool.chmod(0o755)
    log.touch()
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(hardware, "build_firmware", lambda *_: echo_image("nucleo-f446re"))
    shutil.rmtree(resources.cache_folder() / "allowed-commands", ignore_errors=True)

    def run(words, *arguments):
        folder = board_loaded_by(desk.folder, words)
        export = exported.__wrapped__(str(folder))
        given = [export.path, "--json", "--positions", 2, *arguments]
        code = run_command(["flash", "--quick", *map(str, given)])
        calls = [json.loads(each) for each in log.read_text().splitlines()]
        return code, json.loads(capsys.readouterr().out), calls

    return run


def test_an_exports_command_is_shown_and_runs_only_once_it_is_allowed(flash):
    with Line(host_program(exported("host"))).running() as line:
        port = ("--port", line.port)
        _, result, calls = flash(TEENSY, *port, "--loader", "command", "--dry-run")
        assert TEENSY[0] in "".join(result["steps"]) and not calls
        code, result, calls = flash(TEENSY, *port)
        assert (code, calls) == (4, [])
        assert "teensy_loader_cli --mcu=TEENSY41 -w" in result["error"]
        assert "--loader command" in result["error"]

        code, result, ((*flags, image),) = flash(TEENSY, *port, "--loader", "command")
        assert (code, result["verified"], flags) == (0, True, TEENSY[1:-1])
        with open(image) as intel_hex:  # noqa: PTH123
            assert intel_hex.readline() == ":020000040800F2\n"  # the upper half of 0x08000000
        assert flash(TEENSY, *port)[0] == 0
        code, _, calls = flash([*TEENSY, "-n"], *port)
        assert (code, len(calls)) == (4, 2)


def test_no_shell_reads_the_words_and_a_failure_shows_the_tools_own(flash):
    text = ["$(echo a); b > c", 'it\'s "quoted" *', "", "{ }", "--fail"]
    words = [TEENSY[0], *text, "--port={port}", "{bin}"]
    assert "Pass --port" in flash(words, "--loader", "command")[1]["error"]
    code, result, (call,) = flash(words, "--loader", "command", "--port", "{hex} `x`")
    assert call[:-1] == [*text, "--port={hex} `x`"] and call[-1].endswith("firmware.bin")
    assert code == 4 and "Unable to open device" in result["error"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [(("absent-tool", "{hex}"), "not a program"), ((sys.executable, "{bin}"), "only one region")],
)
def test_a_command_that_cannot_work_is_not_started(words, reason, tmp_path):
    images = Images(tmp_path, tmp_path, {"itcm": tmp_path, "ddr": tmp_path}, None)
    with pytest.raises(Unavailable, match=reason):
        load_command.prepare(LoadCommand(words), images, None, allow=True)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("tool {hex}", "must list a program"),
        ([], "must list a program"),
        (["tool", 1], "must list a program"),
        (["{elf}"], "must start with a program"),
        (["tool"], "does not name the image"),
        (["tool", "{image}"], "has {image}. The placeholders are"),
        (["tool", "{uf2}"], "add a uf2 loader"),
        (["tool", "{hex}", "\x1b[2K"], "printable"),
    ],
)
def test_a_mistake_in_the_command_is_named(words, complaint, tmp_path):
    with pytest.raises(InputError, match=rf"`loaders\[0\].command` .*{re.escape(complaint)}"):
        load_board(board_loaded_by(tmp_path, words))


def test_random_words_are_refused_or_change_only_at_their_placeholders(tmp_path):
    pieces = ["{hex}", "{hex}", "{", "}", "hex", "{x}", "\\1", "%s", "$a", " ", "é", "\n", "'"]
    rng, accepted = random.Random(0), 0
    for _ in range(300):
        words = ["tool", *("".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(3))]
        try:
            (loader,) = load_board(board_loaded_by(tmp_path, words)).loaders
        except InputError as error:
            assert "`loaders[0].command`" in str(error)
            continue
        accepted += 1
        path = "\\1 {hex}"
        assert loader.filled({"hex": path}) == [word.replace("{hex}", path) for word in words]
    assert 30 < accepted < 270
