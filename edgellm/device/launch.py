"""The ways to get a Device: start one here, or connect to one that runs."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from edgellm.bundle import Export
from edgellm.codegen.firmware import Toolchain
from edgellm.device.bare_core import build_for_core, describe_emulation, emulated_as
from edgellm.device.build import build_firmware
from edgellm.device.client import Device
from edgellm.device.cycles.meter import metered, with_timings
from edgellm.device.emulators import choose_emulator, counting, emulator_command
from edgellm.device.faults import DeviceFault
from edgellm.device.link import Link, Timing
from edgellm.device.ports import open_port
from edgellm.device.process import SerialProcess, require_posix, serial_process
from edgellm.errors import EdgellmError, InputError, LinkError, ToolError
from edgellm.progress import SILENT, Progress
from edgellm.targets import protocol
from edgellm.targets.boards import Board

MAX_THREADS = 256  # as in the runner's pool.h

# A pseudo-terminal loses nothing, but a busy computer can hold a program up for long.
_LOCAL_TIMING = Timing(retry_s=2.0, give_up_s=30.0)
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGABRT")


@contextmanager
def connect(
    url: str,
    *,
    baud: int = protocol.BAUD,
    wait_s: float = 0.0,
    timing: Timing | None = None,
    image: Path | None = None,
) -> Iterator[Device]:
    """The device on a port or pyserial URL, which gets `wait_s` to appear and become free.

    With the ELF `image` that it runs, a fault's address gets its function's name.
    """
    with open_port(url, baud, wait_s) as port:
        yield Device(Link(port, timing or Timing(), image))


@contextmanager
def start_firmware(
    export: Export,
    toolchain: Toolchain | None = None,
    emulator: str | None = None,
    threads: int | None = None,
    count_instructions: bool = False,
    progress: Progress = SILENT,
    timed: bool = False,
) -> Iterator[Device]:
    """Builds it for the export's board and runs it, emulated or natively, until the block ends.

    A runner has a thread for each processor, unless `threads` says otherwise. An emulated Cortex-M
    always counts instructions, and an emulated Linux board only with `count_instructions`.
    With `timed`, the cycle model follows a Cortex-M, and the device gets its `meter`.
    """
    board = export.board
    require_posix(f"Running {board.name} on this computer")
    machine = emulated_as(board, emulator, export.plan)
    chosen = choose_emulator(machine, emulator)
    counted = chosen and (count_instructions or not board.cpu.hosted)
    if counted and threads not in (None, 1):
        raise InputError(f"{chosen} counts the instructions of one thread. Leave out --threads.")
    if machine is board:
        image = build_firmware(export, toolchain, progress)
    else:
        image = build_for_core(export, machine, toolchain, progress)
    if machine is not board or board.loaders:
        progress.note(describe_emulation(board, machine, chosen))
    if timed and chosen and chosen == timing_emulator(board):
        machine = (
            replace(machine, regions=with_timings(board).regions)
            if chosen == "unicorn"
            else machine
        )
        with (
            metered(machine, image, chosen) as (command, meter),
            serve(command, chosen, image) as device,
        ):
            device.meter = meter
            yield device
        return
    command = emulator_command(machine, image, chosen) if chosen else [str(image)]
    if board.cpu.hosted:
        weights = export.path.resolve() / "weights.bin"
        command += [str(weights), *thread_arguments(1 if counted else threads)]
        command = counting(command) if counted else command
    with serve(command, chosen, image) as device:
        yield device


def timing_emulator(board: Board) -> str | None:
    """The one that the cycle model follows for the board. Only unicorn shows where data is."""
    if board.cpu.stand_in is None:
        return None
    return "qemu" if board.cpu.stand_in == "cortex-m55" else "unicorn"


def thread_arguments(threads: int | None) -> list[str]:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"--threads must be from 1 to {MAX_THREADS}, not {threads}.")
    return ["--threads", str(threads)] if threads else []


@contextmanager
def serve(
    command: Sequence[str], emulator: str | None = None, image: Path | None = None
) -> Iterator[Device]:
    """The device that a program serves on its standard input and output."""
    with serial_process(command) as running:

        def autopsy() -> EdgellmError | None:
            return _explain_ending(running, emulator)

        with ExitStack() as stack:
            try:
                port = stack.enter_context(open_port(running.port))
            except LinkError as error:
                raise autopsy() or error from None
            yield Device(Link(port, _LOCAL_TIMING, image, autopsy))


def _explain_ending(running: SerialProcess, emulator: str | None) -> EdgellmError | None:
    if not (ending := running.ending()):
        return None
    how = signal.Signals(-ending.code).name if ending.code < 0 else f"exit code {ending.code}"
    said = f" It said: {ending.errors}" if ending.errors else ""
    if not emulator and how in _CRASHES:
        return DeviceFault(
            f"The firmware crashed with {how}. Run {running.command[0]} in a debugger to see "
            f"where.{said}",
            pc=None,
        )
    return ToolError(f"{emulator or 'The firmware'} stopped with {how}.{said}")
