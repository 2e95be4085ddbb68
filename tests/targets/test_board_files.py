"""A user's own board, and the mistakes that its file can hold."""

import json
import re

import pytest

from edgellm.cli import run_command
from edgellm.device.hardware import Hardware, LoadOptions
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.targets import board_table
from edgellm.targets.boards import load_board
from tests.support import needs
from tests.support.devices import exported
from tools.fuzz.boards import fuzz

GUIDE = (needs.ROOT / "docs" / "boards.md").read_text(encoding="utf-8")
BOARD, PORT = (re.search(rf"```{kind}\n(.*?)```", GUIDE, re.DOTALL)[1] for kind in ("toml", "c"))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes cartes é" / "my-board"
    folder.mkdir(parents=True)
    (folder / "board.toml").write_text(BOARD)
    (folder / "port.c").write_text(PORT)
    return folder


@pytest.mark.parametrize("ran_on", ["qemu", "unicorn as a bare cortex-m4"])
def test_the_board_in_the_guide_verifies(folder, capsys, ran_on):
    needs.tool("qemu-system-arm")
    emulator = ran_on.split()[0]
    arguments = [exported("sim-m4").path, "--board", folder, "--emulator", emulator, "--json"]
    assert run_command(["flash", "--positions", "3", *map(str, arguments)]) == 0
    assert json.loads(capsys.readouterr().out)["ran_on"].startswith(
        f"my-board, emulated by {ran_on}"
    )


def test_an_export_keeps_the_boards_own_openocd_script(folder):
    (folder / "mine.cfg").write_text("adapter driver dummy\n")
    (folder / "board.toml").write_text(BOARD.replace("interface/cmsis-dap.cfg", "mine.cfg"))
    kept = exported(str(folder)).board
    assert (kept.folder / "mine.cfg").read_text() == "adapter driver dummy\n"
    assert f"-s {kept.folder} -f mine.cfg" in Hardware(kept, None, LoadOptions()).steps()[1]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_the_file_may_be_saved_as_any_editor_saves_it(folder, encoding, newline):
    clean = load_board(folder)
    (folder / "board.toml").write_text(f"# Größe\n{BOARD}", encoding=encoding, newline=newline)
    assert load_board(folder) == clean


@pytest.mark.parametrize(
    ("board", "right", "wrong", "complaint"),
    [
        ("pico", "clock_hz", "clock", "`clock` is unknown. The keys here are"),
        ("pico", "133_000_000", '"133 MHz"', "`clock_hz` must be a whole number"),
        (
            "pico",
            '"cortex-m0plus"',
            '"cortex-m0+"',
            "`cpu` is 'cortex-m0+', which looks like a slip",
        ),
        ("pico", '"rp2.c"', '"rp3.c"', "`port` needs rp3.c"),
        ("pico", '"rp2.c"', '"../rp2.c"', "`port` has '../rp2.c'"),
        ("pico", "0x20000000", "0x10001000", "`regions[1].origin` makes sram overlap flash"),
        ("pico", "0x20000000", "0x20000004", "`regions[1].origin` must be a multiple of 16"),
        ("pico", '"sram"', '"flash"', "`regions[1].name` repeats 'flash'"),
        ("pico", 'kind = "ram"', 'kind = "flash"', '`regions` needs a region with kind = "ram"'),
        ("pico", "line_bytes = 8", "line_bytes = 12", "`regions[0].timing.line_bytes` must be a"),
        ("pico", "next_line_cycles = 90", "next_line_cycles = nan", "must be from 0 to 100000"),
        ("pico", "other_line_cycles = 90", "other_line_cycles = 9", "at least next_line_cycles"),
        ("pico", 'data_cache = "xip"', 'data_cache = "l1"', "Add a table [caches.l1]"),
        ("pico", "ways = 2", "ways = 3", "not whole sets of 3 lines of 8 bytes"),
        ("pico", "count = 2", "count = 3", "`cores.count` must be from 1 to 2"),
        ("pico", 'source = "pico-sdk, xip_cache.h"', "", "`caches.xip.source` is missing"),
        (
            "nucleo-h743zi",
            "32\nnext_line_cycles = 14",
            "16\nnext_line_cycles = 14",
            "shares a cache with flash",
        ),
        ("pico", "UART_IRQ = 20", "UART_IRQ = -1", "`defines.UART_IRQ` must be from 0"),
        ("pico", '"uf2"', '"dfu"', "`loaders[0].kind` is 'dfu', but must be one of uf2"),
        ("pico", "family = 0xE48BFF56", "", "`loaders[0].family` is missing"),
        ("pico", "target = ", "scripts = ", "`loaders[1].scripts` is unknown"),
        ("pico", '"rp2040"', '"--script=x"', "`loaders[1].target` has '--script=x'"),
        ("pico", "rp2040.cfg", "rp2040.cfg; exec x", "`loaders[2].scripts` has"),
        ("pico", "[0x000C]", '["000C"]', "`usb.products` must be a list of USB product numbers"),
        ("pico", "[usb]", "[[usb]]", "`usb` must be a table"),
        ("nucleo-f446re", '["0777"]', "[]", "`loaders[1].codes` is empty"),
        ("stm32f4-disco", '["ccm"]', '["tcm"]', "`qemu.lacks` has 'tcm'"),
        ("mps3-an547", ", ddr = 0x08000000", "", "`loaders[0].addresses.ddr` is missing"),
        ("pico", "= 20", "= " + "[" * 5000, "not valid TOML"),
        ("pico", "= 20", "= " + "9" * 5000, "not valid TOML"),
        ("pico", "= 20", "= 20 #" + " " * 70_000, "is over 65,536 bytes"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_by_its_key(folder, board, right, wrong, complaint):
    text = (resources.BOARDS / board / "board.toml").read_text()
    assert right in text
    (folder / "board.toml").write_text(text.replace(right, wrong))
    with pytest.raises(InputError, match=re.escape(complaint)):
        load_board(folder)


def test_damaged_files_are_refused_clearly_or_are_harmless():
    faults, accepted = fuzz(range(600))
    assert faults == []
    assert 30 < accepted < 500


def test_the_fuzzer_notices_a_name_that_is_not_checked(monkeypatch):
    monkeypatch.setattr(board_table.Table, "word", lambda self, key, value, *_: value)
    assert fuzz(range(600))[0]
