"""stories260K on every board, and what `--emulate` runs for each."""

import json
import socket
import time

import pytest

from edgellm.bundle.options import Options
from edgellm.cli import run_command
from edgellm.device import Device, DeviceFault, Timing
from edgellm.device.bare_core import emulated_as
from edgellm.device.build import build_firmware
from edgellm.device.emulators import qemu_command
from edgellm.device.images import flash_contents
from edgellm.device.link import Link
from edgellm.device.process import serial_process
from edgellm.exporter import export
from edgellm.session.opener import start_device
from edgellm.targets.boards import list_boards, load_board
from edgellm.targets.protocol import TickUnit
from edgellm.verifier import verify
from tests.support import needs
from tests.support.chips import MODELS
from tests.support.devices import copy_of, exported
from tests.support.real_boards import REAL_BOARDS, stories_on

AS_CHIP = ("nucleo-f446re", "stm32f4-disco", "mps3-an547")


@pytest.fixture
def flash(capsys):
    needs.tool("qemu-system-arm")

    def run(*arguments):
        code = run_command(["flash", "--quick", "--json", *map(str, arguments)])
        out, errors = capsys.readouterr()
        assert code == 0, errors
        return json.loads(out), errors

    return run


def test_each_board_claims_the_evidence_that_these_tests_give():
    claims = {board.name: board.evidence for board in list_boards() if board.name in REAL_BOARDS}
    assert claims == {
        "pico": "emulated chip, boot ROM checked",
        "nucleo-f446re": "emulated chip, registers checked",
        "stm32f4-disco": "emulated chip, registers checked",
        "mps3-an547": "emulated chip",
        "nrf52840-dk": "emulated core, registers checked",
        "nucleo-h743zi": "emulated core, start-up modelled",
        "pico2": "emulated core, start-up modelled",
        "pico-plus-2": "emulated core, start-up modelled",
    }


@pytest.mark.parametrize("board", REAL_BOARDS)
def test_stories_fits_and_verifies_and_the_verdict_says_on_what(flash, board):
    stories = stories_on(board)
    result, notes = flash(stories.path, "--emulate", "--positions", 3)
    assert (result["verified"], result["positions"], stories.context) == (True, 3, 128)
    assert ("as a bare cortex" in result["ran_on"]) == (board not in AS_CHIP)
    assert ("the same image that would be loaded" in notes) == (board in AS_CHIP)


@pytest.mark.parametrize("board", ["nrf52840-dk", "nucleo-h743zi", "pico2"])
def test_the_shipped_image_verifies_on_the_model_of_its_chip_within_the_plan(board, tmp_path):
    stories = stories_on(board)
    if stories.plan.cores > 1:  # the model of the chip has one
        stories = export(stories, board, tmp_path / "out", Options(cores=1))
    elf = build_firmware(stories)
    assert sum(map(len, flash_contents(elf, stories.board).values())) <= stories.plan.flash_bytes
    device = Device(Link(MODELS[board](stories.board, elf), Timing(retry_s=600, give_up_s=600)))
    assert verify(stories, device, 2, quick=True).verified
    assert (device.info.core_hz, device.info.tick_unit) == (stories.board.clock_hz, TickUnit.CYCLES)


@pytest.mark.parametrize("board", ["nucleo-f446re", "mps3-an547"])
def test_a_shipped_image_in_qemu_counts_instructions_and_never_passes_for_hardware(board):
    needs.tool("qemu-system-arm")
    stories, counts = stories_on(board), []
    for emulator in ["qemu", "unicorn"][: 1 + bool(stories.board.cpu.unicorn_model)]:
        with start_device(stories, emulator=emulator) as device:
            device.quiet_s, device.ticks = 60, 0
            device.feed(range(12))  # long enough for SysTick to wrap
            assert device.info.tick_unit == TickUnit.INSTRUCTIONS
            counts.append(device.ticks)
            # An interrupt at the deepest point would add the core's largest frame and a handler's.
            stack = stories.plan.stack_bytes + stories.board.firmware_stack_bytes
            assert device.health().stack_bytes + 104 + 32 <= stack
    assert counts[0] == pytest.approx(counts[-1], rel=1e-4)


def test_a_plan_that_uses_memory_which_qemu_lacks_runs_on_the_bare_core(flash, tmp_path):
    options = Options.of(context=400)
    large = export(stories_on("pico"), "stm32f4-disco", tmp_path / "large", options)
    assert "ccm" in {arena.region for arena in large.plan.arenas}
    result, notes = flash(large.path, "--emulate", "--positions", 2)
    assert result["verified"] and "bare cortex-m4" in result["ran_on"]
    assert "with its region ccm" in notes


def test_qemu_runs_a_bare_core_with_the_regions_moved_but_the_same_sizes(flash):
    board = load_board("nucleo-h743zi")
    core = emulated_as(board, "qemu")
    assert [r.size_bytes for r in core.regions] == [r.size_bytes for r in board.regions]
    result, _ = flash(exported(board.name).path, "--emulator", "qemu", "--positions", 2)
    assert result["verified"] and "qemu as a bare cortex-m7" in result["ran_on"]


def test_a_shipped_image_reports_its_fault_over_the_uart(tmp_path):
    needs.tool("qemu-system-arm")
    right = b"static void run_command(void)\n{"
    trap = lambda text: text.replace(right, right + b'__asm__ volatile("udf #0");')  # noqa: E731
    broken = copy_of(exported("nucleo-f446re"), tmp_path / "copy", "firmware/server.c", trap)
    with pytest.raises(DeviceFault, match="an undefined instruction"), start_device(broken):
        pass


def test_gdb_loads_a_blank_chip_which_then_verifies(flash):
    needs.tool("gdb-multiarch")
    stories = stories_on("nucleo-f446re")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    *machine, flag, _ = qemu_command(stories.board, None)
    assert flag == "-kernel"
    with serial_process([*machine, "-S", "-gdb", f"tcp:{address}"]) as blank:
        wait_for_listener(address)
        result, notes = flash(
            stories.path, "--gdb", address, "--port", blank.port, "--positions", 2
        )
    assert (result["verified"], result["ran_on"]) == (True, "nucleo-f446re")
    assert "runs at 16 MHz, not 180" in notes  # QEMU has no PLL


def wait_for_listener(address):
    host, port = address.split(":")
    for _ in range(600):
        with socket.socket() as client:
            if client.connect_ex((host, int(port))) == 0:
                return
        time.sleep(0.1)
    pytest.fail("QEMU's GDB server did not start")
