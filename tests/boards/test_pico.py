"""The Pico's own UF2 file, in two RP2040 emulators that others wrote."""

import importlib.util
import json
import struct
import subprocess
from pathlib import Path

import pytest

from edgellm.bundle.options import Options
from edgellm.device.hardware import build_images
from edgellm.device.images import write_images
from edgellm.device.launch import serve
from edgellm.device.usb_serial import BAUD_FOR_BOOT_LOADER, PRODUCT
from edgellm.errors import ToolError
from edgellm.exporter import export
from edgellm.session.opener import start_device
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support import needs
from tests.support.real_boards import ECHO, echo_image, stories_on

RUNNER = Path(__file__).parent / "rp2040" / "run.js"
FLASH = 0x10000000
QUAD_ENABLED = 2
RESTARTED = 42  # as run.js ends


def rp2040js(uf2, state, flash_status=QUAD_ENABLED, *line):
    if not (RUNNER.parent / "node_modules").is_dir():
        needs.lacking("rp2040js, from `npm ci` in tests/boards/rp2040")
    return [needs.tool("node"), str(RUNNER), str(uf2), str(state), str(flash_status), *line]


def echo(folder, flash_status=QUAD_ENABLED, **build):
    uf2 = write_images(echo_image("pico", **build), load_board("pico"), folder).uf2
    command = rp2040js(uf2, folder / "state.json", flash_status)
    output = subprocess.run(command, input=b"\0\xffa?", capture_output=True, check=True).stdout
    state = json.loads((folder / "state.json").read_text())
    assert output == struct.pack("<3I", state["core_hz"], state["core_hz"], 0) + b"\0\xffa?\0"
    return state


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return export(
        stories_on("pico"), "pico", tmp_path_factory.mktemp("pico") / "out", Options(cores=1)
    )


def test_stories_verifies_in_rp2040js_with_the_chip_really_set_up(stories, tmp_path):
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


def test_the_image_for_two_cores_says_that_one_is_missing_and_leaves_its_led_dark(tmp_path):
    command = rp2040js(build_images(stories_on("pico")).uf2, tmp_path / "state.json")
    with (
        pytest.raises(ToolError, match="second core does not answer. Export with --cores 1"),
        serve(command, "rp2040js") as device,
    ):
        verify(stories_on("pico"), device, 2)
    assert "1" not in (tmp_path / "led.txt").read_text()


def test_stories_verifies_over_usb_and_the_cycle_model_agrees_with_rp2040js(stories, tmp_path):
    def cycles(device):
        device.quiet_s = 60
        device.reset()
        device.ticks = 0
        device.feed([1, 2, 3])
        return device.ticks

    command = rp2040js(build_images(stories).uf2, tmp_path / "state.json", QUAD_ENABLED, "usb")
    with serve(command, "rp2040js") as device:
        assert verify(stories, device, 2).verified
        counted = cycles(device)
    assert json.loads((tmp_path / "state.json").read_text())["complaints"] == []
    with start_device(stories, timed=True) as device:
        cycles(device)  # which fills the flash cache, as rp2040js has no stalls
        cycles(device)
        *_, start, end = device.meter()
    assert end - start == pytest.approx(counted, rel=0.01)


def over_usb(folder, data, requests=(), line="usb", **build):
    """The replies to the control requests are left in replies.json."""
    packets = [[list(struct.pack("<BBHHH", *request[:5])), *request[5:]] for request in requests]
    (folder / "requests.json").write_text(json.dumps(packets))
    uf2 = write_images(echo_image("pico", **build), load_board("pico"), folder).uf2
    command = rp2040js(uf2, folder / "state.json", QUAD_ENABLED, line)
    return subprocess.run(command, input=data, capture_output=True, check=False, timeout=60)


def test_usb_echoes_a_long_paste_whole_and_the_uart_answers_beside_it(tmp_path):
    data = bytes(value for value in range(256) if value != ord("?")) * 8
    assert over_usb(tmp_path, data + b"?").stdout == data + b"?\0"
    assert (tmp_path / "led.txt").read_text().endswith("0101")
    assert over_usb(tmp_path, b"ab", line="uart").stdout.endswith(b"ab")


def test_usb_answers_what_real_hosts_ask_and_stalls_the_rest(tmp_path):
    coding = [*struct.pack("<I3B", 9600, 0, 0, 8)]
    requests = {
        "device": (0x80, 6, 0x100, 0, 64),
        "its start": (0x80, 6, 0x100, 0, 8),
        "qualifier": (0x80, 6, 0x600, 0, 10),
        "configuration": (0x80, 6, 0x200, 0, 255),
        "languages": (0x80, 6, 0x300, 0, 255),
        "product": (0x80, 6, 0x301, 0x409, 255),
        "Microsoft's": (0x80, 6, 0x3EE, 0, 18),
        "status": (0x80, 0, 0, 0, 2),
        "configured": (0x80, 8, 0, 0, 1),
        "set coding": (0x21, 0x20, 0, 0, 7, coding),
        "coding": (0xA1, 0x21, 0, 0, 7),
        "vendor's": (0xC0, 6, 0x100, 0, 8),
    }
    assert over_usb(tmp_path, b"ab", requests.values()).stdout == b"ab"
    packets = dict(zip(requests, json.loads((tmp_path / "replies.json").read_text()), strict=True))
    assert [name for name in packets if packets[name] is None] == [
        "qualifier",
        "Microsoft's",
        "vendor's",
    ]
    got = {name: b"".join(map(bytes, each)) for name, each in packets.items() if each}
    assert struct.unpack("<BBHBBBBHHHBBBB", got["device"]) == (
        *(18, 1, 0x200, 2, 0, 0, 64),
        *(0x2E8A, 0x000A, 0x100, 0, 1, 0, 1),
    )
    assert got["its start"] == got["device"][:8]
    assert [len(packet) for packet in packets["configuration"]] == [64, 3]
    rest, kinds = got["configuration"], []
    assert int.from_bytes(rest[2:4], "little") == len(rest)
    while rest:
        kinds.append(rest[1])
        rest = rest[rest[0] :]
    assert kinds == [2, 4, 0x24, 0x24, 0x24, 0x24, 5, 4, 5, 5]
    assert (got["languages"], got["product"][2:].decode("utf-16-le")) == (b"\4\3\x09\4", PRODUCT)
    assert (got["status"], got["configured"]) == (b"\0\0", b"\1")
    assert (packets["set coding"], got["coding"]) == ([[]], bytes(coding))


def test_1200_baud_restarts_the_chip_through_its_real_rom(tmp_path):
    importlib.util.find_spec("rp2040py") or needs.lacking("rp2040py")
    from rp2040py.device.bootrom import BOOTROM_B1

    (tmp_path / "rom.bin").write_bytes(struct.pack(f"<{len(BOOTROM_B1)}I", *BOOTROM_B1))
    for baud, code in ((115200, 0), (BAUD_FOR_BOOT_LOADER, RESTARTED)):
        request = (0x21, 0x20, 0, 0, 7, [*struct.pack("<I3B", baud, 0, 0, 8)])
        assert over_usb(tmp_path, b"", [request]).returncode == code


def test_a_fault_blinks_the_led_and_is_reported_over_usb(tmp_path):
    report = 'for (int i = 0; i < 2; i++) port_write((const uint8_t *)"!", 1);\n__asm__("wfi");'
    program = ECHO.replace("(void)fault;;) {", "(void)fault;;) {" + report)
    program = program.replace(
        "        const uint8_t reply", "if (byte == 'x') __asm__(\"svc 0\");\n const uint8_t reply"
    )
    assert over_usb(tmp_path, b"ax", edit=(ECHO, program)).stdout == b"a!!"
    assert (tmp_path / "led.txt").read_text().endswith("1 in a handler\n0 in a handler\n")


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
