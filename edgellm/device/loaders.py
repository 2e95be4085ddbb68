"""How `flash` gets an export running on each kind of board.

A route builds the firmware, loads it, and yields the connected Device. To add one, such as a
debug probe or ssh, write a `Route` and choose it in `choose_route`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from edgellm.bundle import Export
from edgellm.bundle.memory_plan import Plan
from edgellm.codegen.firmware import Toolchain
from edgellm.device.bare_core import emulated_as
from edgellm.device.client import Device
from edgellm.device.deploy import Deployment, DeployOptions
from edgellm.device.emulators import choose_emulator, is_this_machine
from edgellm.device.hardware import Hardware, LoadOptions
from edgellm.device.launch import start_firmware
from edgellm.device.process import require_posix
from edgellm.device.processors import require_cross_compiler, require_firmware
from edgellm.errors import InputError
from edgellm.progress import Progress
from edgellm.targets.boards import Board


@dataclass(frozen=True)
class FlashOptions(LoadOptions, DeployOptions):
    port: str | None = None
    emulate: bool = False
    emulator: str | None = None
    toolchain: Toolchain | None = None


@dataclass(frozen=True)
class Route:
    where: str  # for the verdict, such as "sim-m4, emulated by unicorn"
    steps: tuple[str, ...]  # for --dry-run
    # Takes an export that is planned for the board.
    load: Callable[[Export, Progress], AbstractContextManager[Device]]
    keep: Callable[[Progress], None] = lambda progress: None  # once verified, while still loaded


def choose_route(board: Board, options: FlashOptions, plan: Plan | None = None) -> Route:
    """Checks the options, and touches nothing. The plan can decide how a board is emulated."""
    require_firmware(board)
    if options.cpu_only and options.require_gpu:
        raise InputError("--cpu-only and --require-gpu contradict each other. Leave out one.")
    emulated = options.emulate or options.emulator
    if flags := options.deploy_flags():
        if emulated or not board.cpu.hosted or board.emulated_only:
            raise InputError(f"{flags[0]} is for a real Linux board, or `host`. Leave it out.")
        return _linux_route(board, options)
    if board.starts_itself or emulated:
        return _local_route(board, options, plan)
    if board.cpu.hosted:
        return _linux_route(board, options)
    if options.threads is not None:
        raise InputError(f"{board.name} has one thread. Leave out --threads.")
    return _hardware_route(board, options)


def _refuse_microcontroller_flags(options: FlashOptions) -> None:
    if flags := options.given():
        raise InputError(f"{flags[0]} is for loading a real microcontroller. Leave it out.")


def _local_route(board: Board, options: FlashOptions, plan: Plan | None) -> Route:
    _refuse_microcontroller_flags(options)
    if options.port:
        raise InputError(
            f"{board.name} is started on this computer, so it has no --port. Leave that out, or "
            "check a device that already runs with `edgellm verify`."
            + " If it is real hardware, put emulated_only = false in its board file."
            * board.emulated_only
        )
    require_posix(f"Running {board.name} on this computer")
    wanted = options.emulator or ("qemu" if board.cpu.qemu_model else None)  # even on the board
    machine = emulated_as(board, wanted, plan)
    emulator = choose_emulator(machine, wanted)
    bare = "" if machine is board else f" as a bare {board.cpu.stand_in} with the board's memory"
    return Route(
        where=f"{board.name}, emulated by {emulator}{bare}" if emulator else board.name,
        steps=(
            _build_step(board, options),
            f"Boot it in {emulator}{bare}" if emulator else "Start it as a process",
        ),
        load=lambda export, progress: start_firmware(
            export, options.toolchain, wanted, options.threads, progress=progress
        ),
    )


def _linux_route(board: Board, options: FlashOptions) -> Route:
    _refuse_microcontroller_flags(options)
    require_posix("--ssh" if options.ssh else f"Deploying to {board.name}")
    if options.ssh is None and not (board.cpu.runs_here or options.build_on_board):
        raise InputError(
            f"Say where the {board.name} is with --ssh USER@HOST, or run this on the board itself "
            "with --build-on-board."
        )
    if not options.build_on_board:
        require_cross_compiler(board, options.toolchain)
    if options.ssh is None and board.cpu.qemu_model and not is_this_machine(board):
        raise InputError(
            f"Say where the {board.name} is with --ssh USER@HOST, run this on the board itself, or "
            "pass --emulate."
        )
    if options.port and not options.uart:
        raise InputError(
            "--port needs --uart, which names the board's end of that line. To check a runner that "
            "is already serving, use `edgellm verify`."
        )
    deployment = Deployment(options, options.toolchain, options.port)
    place = options.ssh or "this computer"
    copy = f"Copy the export to {place}, as a new release"
    building = _build_step(board, options)
    if board.cuda_arch and not options.cpu_only:
        building += ", unless the board has nvcc to build it with CUDA there"
    steps = (
        *((copy, "Build it there") if options.build_on_board else (building, copy)),
        "Start it, and make it the current release if it passes"
        + (f", serving {options.uart}" if options.uart else ""),
        *[f"Install the HTTP server, and leave it on {options.serve}"]
        * (options.serve is not None),
    )
    return Route(f"{place}, as {board.name}", steps, deployment.load, deployment.keep)


def _hardware_route(board: Board, options: FlashOptions) -> Route:
    hardware = Hardware(board, options.port, options)
    if options.weights_only:
        return Route(board.name, tuple(hardware.steps()), hardware.update)
    return Route(
        where=board.name,
        steps=(_build_step(board, options), *hardware.steps()),
        load=lambda export, progress: hardware.load(export, options.toolchain, progress),
    )


def _build_step(board: Board, options: FlashOptions) -> str:
    return f"Build the firmware for {board.cpu.name} with {options.toolchain or 'zig'}"
