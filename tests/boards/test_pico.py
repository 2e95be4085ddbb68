"""The Pico's own UF2 file, in two RP2040 emulators that others wrote."""

import importlib.util
import json
import struct
import subprocess
from pathlib import Path

import pytest

from edgellm.device.hardware import build_images
from edgellm.device.images import write_images
from edgellm.device.launch import serve
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support import needs
from tests.support.real_boards import echo_image, stories_on

RUNNER = Path(__file__).parent / "rp2040" / "run.js"
FLASH = 0x10000000
QUAD_ENABLED = 2


def rp2040js(uf2, state, flash_status=QUAD_ENABLED):
    if not (RUNNER.parent / "node_modules").is_dir():
        needs.lacking("rp2040js, from `npm ci` in tests/boards/rp2040")
    return [needs.tool("node"), str(RUNNER), str(uf2), str(state), str(flash_status)]


def echo(folder, flash_status=QUAD_ENABLED, **build):
    uf2 = write_images(echo_image("pico", **build), load_board("pico"), folder).uf2
    command = rp2040js(uf2, folder / "state.json", flash_status)
    output = subprocess.run(command, input=b"\0\xffa?", capture_output=True, check=True).stdout
    state = json.loads((folder / "state.json").read_text())
    assert output == struct.pack("<3I", state["core_hz"], state["core_hz"], 0) + b"\0\xffa?\0"
    return state


def test_stories_verifies_in_rp2040js_with_the_chip_really_set_up(tmp_path):
    stories = stories_on("pico")
    with serve(rp2040js(build_images(stories).uf2, tmp_path / "state.json"), "rp2040js") as device:
        assert verify(stories, device, 2, quick=True).verified
        assert device.info.core_hz == 133_000_000
        assert device.health().dropped == 0
        device.ticks = 0
        device.reset()
        device.feed(range(16))
        assert device.ticks > 16 * 220_000  # at least a cycle for each weight outside the head
    assert json.loads((tmp_path / "state.json").read_text()) == {
        "core_hz": 133_000_000,
        "baud": 115108,
        "uart": [True, True, True, True, 8],
        "pin_functions": [2, 2],
        "flash_commands": [0x35, 0, 0xEB, 0xA0],
        "ssi": [1, 2, 0x005F0300, 0xA0002022],  # as the SDK's loader for this flash leaves them
        "complaints": [],
    }


@pytest.mark.parametrize("status", [0x00, 0xFF])
def test_a_flash_without_quad_mode_gets_plain_reads_and_is_not_written(tmp_path, status):
    state = echo(tmp_path, status)
    assert (state["flash_commands"], state["ssi"]) == ([0x35, 0], [1, 4, 0x001F0300, 0x03000218])


def test_the_safe_clock_is_the_crystal(tmp_path):
    state = echo(tmp_path, flags=("-DSAFE_CLOCK=1",))
    assert (state["core_hz"], state["baud"]) == (12_000_000, 115108)


@pytest.mark.parametrize(("toolchain", "spoiled"), [("gcc", False), ("zig", False), ("gcc", True)])
def test_the_real_boot_rom_starts_the_image_unless_its_crc_is_wrong(tmp_path, toolchain, spoiled):
    importlib.util.find_spec("rp2040py") or needs.lacking("rp2040py")
    from rp2040py.device.bootrom import BOOTROM_B1
    from rp2040py.device.load_flash import load_uf2
    from rp2040py.rp2040 import RP2040

    chip = RP2040()
    chip.load_bootrom(BOOTROM_B1)
    load_uf2(write_images(echo_image("pico", toolchain), load_board("pico"), tmp_path).uf2, chip)
    chip.flash[252] ^= spoiled
    entry = chip.read_uint32(FLASH + 0x104) & ~1
    for _ in range(300_000):
        chip.step()
        if entry == chip.core.pc:
            break
    assert (chip.core.pc == entry) == (not spoiled)
