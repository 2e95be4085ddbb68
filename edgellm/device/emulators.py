"""The commands that boot an image in QEMU or unicorn, with its UART on standard I/O."""

import importlib.util
import json
import platform
import shutil
import sys
from pathlib import Path
from typing import Any, Literal

from edgellm.device.build import compile_cached, zig_cc
from edgellm.errors import InputError, ToolError
from edgellm.targets.boards import Board

Emulator = Literal["unicorn", "qemu"]
EMULATORS: tuple[Emulator, ...] = ("unicorn", "qemu")

_HERE = Path(__file__).parent
_QEMU = "qemu-system-arm"
_QEMU_USER = "qemu-aarch64"


def is_this_machine(board: Board) -> bool:
    """Whether this may be the Linux board itself. The runner checks the exact processor."""
    arm_linux = sys.platform == "linux" and platform.machine() == "aarch64"
    return arm_linux and bool(board.cpu.qemu_model) and not board.emulated_only


def choose_emulator(board: Board, wanted: str | None) -> str | None:
    """The emulator for the board, checked to be installed; None if it runs natively."""
    if is_this_machine(board) and not wanted:
        return None
    if board.cpu.hosted and not board.emulators:
        if wanted:
            raise InputError(f"{board.name} runs natively. Leave out --emulator.")
        return None
    if not board.emulators:
        raise InputError(
            f"No emulator models {board.name}. Connect the board and pass --port, or add a "
            "[qemu] or [unicorn] table to its board.toml."
        )
    chosen = wanted or board.emulators[0]
    if chosen not in board.emulators:
        raise InputError(f"{chosen} cannot run {board.name}. Pass --emulator {board.emulators[0]}.")
    if chosen == "qemu" and board.cpu.qemu_model:
        if not shutil.which(_QEMU_USER):
            raise ToolError(
                f"{_QEMU_USER} is not on the PATH. Install the package qemu-user, on Linux."
            )
    elif chosen == "qemu" and not shutil.which(_QEMU):
        other = ", or pass --emulator unicorn" if board.unicorn else ""
        raise ToolError(f"{_QEMU} is not on the PATH. Install QEMU{other}.")
    if chosen == "unicorn" and not importlib.util.find_spec("unicorn"):
        raise ToolError("The unicorn package is missing. Run `pip install unicorn`.")
    return chosen


def emulator_command(board: Board, image: Path, emulator: str) -> list[str]:
    if model := board.cpu.qemu_model:
        return [_QEMU_USER, "-cpu", model, str(image)]
    if emulator == "qemu":
        return qemu_command(board, image)
    return unicorn_command(board, image)


def unicorn_command(board: Board, image: Path, **more: Any) -> list[str]:
    """`more` may give a `seed` for the turns that two cores take, or the cycle model's `timing`."""
    assert board.unicorn
    machine = {
        "image": str(image),
        "hooks": str(native_library(_HERE / "unicorn_hooks.c")),
        "model": board.cpu.unicorn_model,
        "regions": [(region.kind, region.origin, region.size_bytes) for region in board.regions],
        "uart": board.unicorn.uart,
        "uart_base": board.unicorn.uart_base,
    }
    if board.cores.chip:
        machine |= {"chip": board.cores.chip, "cores": board.cores.count}
    # By path and with -P, so that the plain one starts without importing the package.
    program = "unicorn_chip.py" if board.cores.chip or more else "unicorn_machine.py"
    return [sys.executable, "-P", str(_HERE / program), json.dumps(machine | more)]


def counting(command: list[str]) -> list[str]:
    """A Linux board's emulator command, with instructions as its ticks. It is much slower."""
    return [sys.executable, "-I", "-S", str(_HERE / "qemu_counter.py"), *command]


def qemu_command(board: Board, image: Path) -> list[str]:
    assert board.qemu
    return [
        _QEMU,
        *("-machine", board.qemu.machine),
        *(word for text in board.qemu.properties for word in ("-global", text)),
        *("-nodefaults", "-display", "none", "-monitor", "none"),
        # Time advances by 2^7 ns for each instruction, which lets the firmware count them.
        *("-icount", "shift=7,align=off,sleep=off"),
        *("-chardev", "stdio,id=uart,signal=off"),
        *("-serial", "null") * board.qemu.serial,
        *("-serial", "chardev:uart"),
        *("-kernel", str(image)),
    ]


def native_library(source: Path) -> Path:
    flags = ["-O2", "-shared", "-fPIC", "-nostdlib", "-fno-sanitize=all", "-fno-stack-protector"]
    command = [*zig_cc(), *flags, source.name]
    return compile_cached(command, source.parent, [source], f"{source.stem}.so")
