"""`flash` on real boards, with made-up probes and drives, and the host's firmware as the device."""

import json
import os
import socket
import subprocess
import termios
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from edgellm.cli import run_command
from edgellm.device import drives, hardware, probes
from edgellm.device.images import Images
from edgellm.device.process import raw_pseudo_terminal
from edgellm.targets.board_loaders import OpenOcd, PyOcd
from edgellm.targets.boards import load_board
from tests.support import needs
from tests.support.devices import Line, exported, host_program
from tests.support.real_boards import REAL_BOARDS, echo_image

ST_LINK, J_LINK, DEBUG_PROBE = (0x0483, 0x374B), (0x1366, 0x1051), (0x2E8A, 0x000C)
PICO_DRIVE = {
    "INFO_UF2.TXT": "UF2 Bootloader v3.0\r\nModel: Raspberry Pi RP2\r\nBoard-ID: RPI-RP2\r\n"
}
NUCLEO_DRIVE = {"mbed.htm": '<meta content="0; url=/device/?code=07770221ABCD"/>'}
MPS3_LIST = "MB/HBI0309C/AN547/images.txt"
LOCKED = "nRF52 device has AP lock engaged (see UICR APPROTECT register)."
FIND_REAL_TOOL = probes.find_tool


@pytest.fixture
def flash(capsys, monkeypatch, desk):
    """A small image of the board's port stands for the firmware, which other tests build."""

    def build(export, toolchain, progress, flags):
        return echo_image(export.board.name, flags=tuple(flags))

    def run(board, *arguments):
        words = [exported(board).path, "--json", "--positions", 2, *arguments]
        code = run_command(["flash", "--quick", *map(str, words)])
        return code, json.loads(capsys.readouterr().out)

    monkeypatch.setattr(hardware, "build_firmware", build)
    return run


@pytest.fixture
def line():
    with Line(host_program(exported("host"))).running() as running:
        yield running


@contextmanager
def when(condition, action):
    """What a board does by itself, beside the command."""
    done = threading.Event()

    def watch():
        while not done.wait(0.02):
            if condition():
                return action()
        return None

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def restarting(drive):
    return when((drive / "firmware.uf2").exists, (drive / "INFO_UF2.TXT").unlink)


@pytest.mark.parametrize("board", REAL_BOARDS)
def test_with_no_board_it_gives_each_remedy_and_the_image(flash, desk, board):
    desk.install("openocd")
    code, result = flash(board)
    assert (code, result["verified"], desk.calls("openocd")) == (4, False, [])
    assert all(f"- {each.kind}: " in result["error"] for each in load_board(board).loaders)
    assert "--emulate" in result["error"] and str(Path(result["image"]).parent) in result["error"]
    assert all(Path(path).is_file() for path in result["images"])


def test_openocd_loads_through_the_one_probe_whose_port_is_then_found(flash, desk, line):
    desk.install("openocd")
    desk.plug(*ST_LINK, "066DFF3", line.port)
    desk.plug(0x046D, 0xC077, "mouse")
    code, result = flash("nucleo-f446re")
    assert (code, result["verified"], result["ran_on"]) == (0, True, "nucleo-f446re")
    (call,) = desk.calls("openocd")
    assert call.startswith("-f|board/st_nucleo_f4.cfg|")
    assert call.endswith("|-c|adapter serial 066DFF3|-c|program firmware.hex verify reset exit")


def test_among_several_probes_nothing_is_loaded_until_one_is_named(flash, desk, line):
    desk.install("pyocd")
    desk.plug(*ST_LINK, "AAA", str(desk.folder / "other-port"))
    desk.plug(*ST_LINK, "BBB", line.port)
    drive = desk.mount("nucleo", {"MBED.HTM": "?code=0813"})
    code, result = flash("nucleo-h743zi")
    assert (code, desk.calls("pyocd"), len(list(drive.iterdir()))) == (4, [], 1)
    assert all(word in result["error"] for word in ("AAA", "BBB", "--probe"))
    assert flash("nucleo-h743zi", "--probe", "BBB")[0] == 0
    assert flash("nucleo-h743zi", "--port", line.port)[0] == 0
    assert ["|--uid|BBB|" in call for call in desk.calls("pyocd")] == [True, True]


@pytest.mark.parametrize(
    ("tool", "says", "erases"),
    [
        ("openocd", LOCKED, "|nrf52_recover|"),
        ("pyocd", "NRF52840 APPROTECT enabled: not automatically unlocking", "auto_unlock=true"),
    ],
)
def test_a_locked_chip_is_erased_only_on_request(flash, desk, line, tool, says, erases):
    desk.install(tool, says, code=1)
    desk.plug(*J_LINK, "001050012345", line.port, str(desk.folder / "second-port"))
    code, result = flash("nrf52840-dk")
    assert code == 4 and "To ERASE ALL of it, pass --unlock" in result["error"]
    desk.install(tool)
    assert flash("nrf52840-dk", "--unlock")[0] == 0
    assert [erases in call for call in desk.calls(tool)] == [False, True]
    assert tool == "openocd" or "auto_unlock=false" in desk.calls(tool)[0]


def test_a_failed_load_shows_the_tools_words_and_tries_nothing_else(flash, desk):
    desk.install("openocd", "Error: init mode failed", code=1)
    desk.plug(*ST_LINK, "AAA")
    drive = desk.mount("nucleo", NUCLEO_DRIVE)
    code, result = flash("nucleo-f446re")
    assert code == 4 and "init mode failed" in result["error"]
    assert not (drive / "firmware.bin").exists()


@pytest.mark.parametrize(
    ("version", "error"),
    [("0.11", 'invalid subcommand "serial AAA"'), ("0.10", 'invalid command name "adapter"')],
)
def test_an_old_openocd_gives_way_to_the_next_loader_or_the_needed_version_is_named(
    flash, desk, line, version, error
):
    desk.install("openocd", f"Open On-Chip Debugger {version}.0\nError: {error}", code=1)
    desk.plug(*ST_LINK, "AAA", line.port)
    code, result = flash("nucleo-f446re")
    assert code == 4 and f"OpenOCD {version}. Install 0.12 or later" in result["error"]
    drive = desk.mount("nucleo", NUCLEO_DRIVE)
    assert flash("nucleo-f446re", "--loader", "openocd")[0] == 4
    assert not (drive / "firmware.bin").exists()
    assert flash("nucleo-f446re")[0] == 0 and (drive / "firmware.bin").exists()


@pytest.mark.parametrize(
    ("pyocd_says", "remedy"),
    [
        ("Target type rp2040 not recognized. Use 'pyocd list --targets'", "--upgrade pyocd"),
        ("No connected debug probe matches unique ID 'E661'", "cannot open the probe"),
    ],
)
def test_each_tool_that_never_reached_the_chip_gets_its_remedy(flash, desk, pyocd_says, remedy):
    desk.install("pyocd", pyocd_says, code=1)
    desk.install("openocd", "Open On-Chip Debugger 0.11.0\nCan't find target/rp2040.cfg", code=1)
    desk.plug(*DEBUG_PROBE, "E661")
    code, result = flash("pico")
    assert code == 4 and remedy in result["error"] and "Install 0.12" in result["error"]


def test_a_j_link_that_openocd_cannot_open_is_left_to_pyocd(flash, desk, line):
    desk.install("openocd", "Error: No J-Link device found", code=1)
    desk.plug(*J_LINK, "001050012345", line.port)
    assert "SEGGER's driver" in flash("nrf52840-dk")[1]["error"]
    desk.install("pyocd")
    assert flash("nrf52840-dk")[0] == 0 and len(desk.calls("pyocd")) == 1


def test_a_script_that_the_real_openocd_lacks_makes_it_unavailable(tmp_path):
    words = ["-f", "target/absent.cfg"]
    loader, _ = load_board("nrf52840-dk").loaders
    with pytest.raises(probes.Unavailable, match="absent"):
        probes.load_through_probe(loader, [needs.tool("openocd"), *words], tmp_path, False)


def test_a_probe_that_may_not_be_opened_gets_its_udev_rule(flash, desk):
    desk.install("openocd")
    desk.plug(*ST_LINK, "AAA").chmod(0o400)
    assert 'ATTR{idVendor}=="0483"' in flash("nucleo-f446re")[1]["error"]
    assert desk.calls("openocd") == []


def test_an_old_st_links_binary_serial_number_never_reaches_openocd(flash, desk):
    desk.install("openocd")
    desk.plug(0x0483, 0x3748, "S\x06[exec x]")
    code, result = flash("stm32f4-disco")
    assert "serial" not in desk.calls("openocd")[0]
    assert code == 5 and "loaded, but not verified" in result["error"] and "PA2" in result["error"]


def test_a_pico_takes_a_uf2_file_and_answers_through_a_debug_probe(flash, desk, line):
    stick = desk.mount("stick", {"notes.txt": ""})
    other = desk.mount("pico2", {"INFO_UF2.TXT": "Board-ID: RP2350\n"})
    drive = desk.mount("RPI-RP2", PICO_DRIVE)
    desk.plug(*DEBUG_PROBE, "E661", line.port)
    with restarting(drive):
        code, result = flash("pico")
    assert (code, result["verified"]) == (0, True)
    assert (drive / "firmware.uf2").read_bytes()[:4] == b"UF2\n"
    assert [len(list(each.iterdir())) for each in (stick, other)] == [1, 1]


def test_a_pico_2_needs_only_its_usb_cable_and_others_beside_it_are_left_alone(flash, desk, line):
    drive = desk.mount("RP2350", {"INFO_UF2.TXT": "Board-ID: RP2350\n"})
    desk.plug(0x2E8A, 0x0009, "E1", str(desk.folder / "another"), called="edgellm")

    def restart():
        (drive / "INFO_UF2.TXT").unlink()
        desk.plug(0x2E8A, 0x0009, None, line.port, called="edgellm")

    with when((drive / "firmware.uf2").exists, restart):
        code, result = flash("pico2")
    assert (code, result["verified"]) == (0, True)


@pytest.mark.parametrize("name", ["edgellm", "Pico"])
def test_only_a_pico_with_our_firmware_is_restarted_in_its_boot_loader(flash, desk, name):
    device_end, host_end = raw_pseudo_terminal()
    desk.plug(0x2E8A, 0x000A, None, os.ttyname(host_end), called=name)
    assert "Hold BOOTSEL" in flash("pico")[1]["error"]  # since no drive then appears
    assert (termios.tcgetattr(host_end)[4] == termios.B1200) == (name == "edgellm")
    os.close(device_end)
    os.close(host_end)


def test_among_several_drives_nothing_is_written_until_one_is_named(flash, desk, line):
    first, second = (desk.mount(name, PICO_DRIVE) for name in ("RPI-RP2", "RPI-RP2 1"))
    code, result = flash("pico", "--port", line.port)
    assert code == 4 and "Choose one with --drive" in result["error"]
    with restarting(second):
        assert flash("pico", "--port", line.port, "--drive", second)[0] == 0
    assert not (first / "firmware.uf2").exists()


def test_a_folder_that_is_not_the_boards_drive_is_left_alone(flash, desk):
    stick = desk.mount("stick", {"notes.txt": ""})
    assert "is not this board's drive" in flash("pico", "--drive", stick)[1]["error"]
    assert len(list(stick.iterdir())) == 1


def test_a_pico_that_stays_in_its_boot_loader_is_a_failed_load(flash, desk, monkeypatch):
    monkeypatch.setattr(drives, "_RESTART_WAIT_S", 0.0)
    desk.mount("RPI-RP2", PICO_DRIVE)
    assert "did not take the image" in flash("pico")[1]["error"]


def test_a_nucleo_needs_no_tool_and_its_refusal_is_shown(flash, desk, line):
    desk.plug(*ST_LINK, "AAA", line.port)
    drive = desk.mount("NOD_F446RE", NUCLEO_DRIVE)
    code, _ = flash("nucleo-f446re")
    assert code == 0 and (drive / "firmware.bin").read_bytes()[3] == 0x20  # the stack's address
    (drive / "FAIL.TXT").write_text("The interface firmware FAILED to reset/halt the target MCU")
    assert "FAILED to reset" in flash("nucleo-f446re")[1]["error"]


def test_an_mps3_is_verified_only_after_its_reset_and_keeps_its_list(
    flash, desk, line, monkeypatch
):
    drive = desk.mount("V2M-MPS3", {MPS3_LIST: "the owner's", "SOFTWARE/selftest.axf": ""})
    desk.plug(0x0403, 0x6011, "FT1", str(desk.folder / "controller"), line.port)
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "_BUTTON_WAIT_S", 0.0)
        assert "was not reset" in flash("mps3-an547")[1]["error"]

    def press_reset(seconds):
        line.to_device = lambda data: (line.boot(), vars(line).pop("to_device"), data)[-1]

    monkeypatch.setattr(
        hardware, "time", type("Clock", (), {"monotonic": time.monotonic, "sleep": press_reset})
    )
    assert flash("mps3-an547")[0] == 0 and line.boots == 2
    assert (drive / MPS3_LIST).with_suffix(".bak").read_text() == "the owner's"


def test_an_mps3_lists_each_region_at_its_controllers_address(desk):
    drive = desk.mount("V2M-MPS3", {MPS3_LIST: "", "SOFTWARE/selftest.axf": ""})
    bins = {name: desk.folder / f"{name}.bin" for name in ("itcm", "ddr")}
    for name, path in bins.items():
        path.write_text(name)
    (loader,) = load_board("mps3-an547").loaders
    drives.copy_to_drive(loader, drive, Images(Path(), Path(), bins, None))
    listed = dict(
        line.split(": ") for line in (drive / MPS3_LIST).read_text().splitlines() if ": " in line
    )
    files = [drive / listed[f"IMAGE{n}FILE"].replace("\\", "/")[1:] for n in (0, 1)]
    assert [listed[f"IMAGE{n}ADDRESS"] for n in (0, 1)] == ["0x00000000", "0x08000000"]
    assert [(file.read_text(), len(file.stem)) for file in files] == [("itcm", 8), ("ddr", 8)]
    assert listed["TOTALIMAGES"] == "2"


def test_a_dry_run_gives_the_commands_and_touches_nothing(flash, desk, monkeypatch):
    monkeypatch.setattr(hardware, "build_firmware", None)
    desk.install("openocd")
    desk.plug(*DEBUG_PROBE, "E661")
    drive = desk.mount("RPI-RP2", PICO_DRIVE)
    code, result = flash("pico", "--dry-run")
    steps = "\n".join(result["steps"])
    assert code == 0 and all(word in steps for word in ("firmware.uf2", "--target rp2040", "GP0"))
    assert (desk.calls("openocd"), len(list(drive.iterdir()))) == ([], 1)


def test_save_writes_the_images_and_the_safe_clock_changes_them(flash, desk):
    for name, more in (("fast", []), ("safe", ["--safe-clock"])):
        code, result = flash("pico2", "--save", desk.folder / name, *more)
        assert [Path(path).suffix for path in result["images"]] == [".elf", ".hex", ".bin", ".uf2"]
        assert (code, result["verified"]) == (0, False)
    fast, safe = ((desk.folder / name / "firmware.bin").read_bytes() for name in ("fast", "safe"))
    assert len(safe) < len(fast)


@pytest.mark.parametrize(
    ("board", "arguments", "complaint"),
    [
        ("pico", ["--loader", "mbed"], "Its loaders are: uf2, pyocd, openocd"),
        ("pico", ["--emulate", "--unlock"], "--unlock is for loading a real microcontroller"),
        ("pico", ["--probe", "1; exec x"], "--probe takes a serial number"),
        ("pico", ["--gdb", "| x"], "--gdb takes a server"),
        ("pico", ["--gdb", "localhost:3333", "--unlock"], "the server chooses the board"),
        ("pico", ["--save", "x", "--dry-run"], "--save only writes files"),
        ("mps3-an547", ["--unlock"], "No loader of mps3-an547 takes these options"),
        ("mps3-an547", ["--emulator", "unicorn"], "--emulator qemu"),
    ],
)
def test_options_that_cannot_work_are_refused(flash, board, arguments, complaint):
    code, result = flash(board, *arguments)
    assert code == 2 and complaint in result["error"]


def test_gdb_without_a_server_is_a_failed_load(flash, desk):
    (desk.folder / "bin" / "gdb").symlink_to(needs.tool("gdb-multiarch"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, result = flash("pico", "--gdb", f"127.0.0.1:{closed.getsockname()[1]}")
    assert code == 4 and "Connection refused" in result["error"]


def built_in_loaders(kind):
    boards = map(load_board, REAL_BOARDS)
    return [(board, each) for board in boards for each in board.loaders if isinstance(each, kind)]


def test_the_real_openocd_takes_every_script_and_command():
    def check(board, loader):
        # Without `init` and `program`, which would reach for a probe.
        *setting_up, _ = probes.probe_arguments(loader, board, "0123", unlock=False)
        defined = f"info body {loader.unlock or 'program'}; shutdown"
        command = [needs.tool("openocd"), *setting_up, defined]
        return subprocess.run(command, capture_output=True).returncode

    for board, loader in built_in_loaders(OpenOcd):
        assert check(board, loader) == 0, board.name
    assert check(board, replace(loader, unlock="nrf52_recovery")) == 1


def test_the_real_pyocd_takes_every_command_and_agrees_on_the_flash():
    FIND_REAL_TOOL("pyocd") or needs.lacking("pyocd")
    from pyocd.__main__ import PyOCDTool
    from pyocd.target.builtin import BUILTIN_TARGETS
    from pyocd.utility.cmdline import convert_session_options

    parser = PyOCDTool().build_parser()
    for board, loader in built_in_loaders(PyOcd):
        parsed = parser.parse_args(probes.probe_arguments(loader, board, "0123", unlock=False))
        assert (parsed.no_wait, parsed.unique_id, parsed.erase) == (True, "123", "sector")
        assert convert_session_options(parsed.options) == {"auto_unlock": False}
        memory, flash = BUILTIN_TARGETS[parsed.target_override].MEMORY_MAP, board.regions[0]
        for address in (flash.origin, flash.origin + flash.size_bytes - 1):
            assert memory.get_region_for_address(address).is_flash, board.name
