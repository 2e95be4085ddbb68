"""Build and run a standalone C program on an emulated Cortex-M, with exact instruction counts.

    python -m tools.bare_metal --board sim-m4 [--toolchain gcc] [--emulator qemu] main.c -- -Idir

The program includes harness.h and defines `int main(void)`. From Python, call `run_program`.
"""

import re
import select
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import serial

from edgellm.codegen import firmware
from edgellm.device.build import compile_cached, compiler
from edgellm.device.emulators import choose_emulator, emulator_command
from edgellm.device.faults import DeviceFault, describe_fault
from edgellm.device.process import serial_process
from edgellm.errors import InputError, ToolError
from edgellm.targets.boards import Board, load_board
from edgellm.targets.protocol import Fault

STACK_BYTES = 65536

FOLDER = Path(__file__).parent
_LAST_LINE = re.compile(rb"\n<harness (exit|fault|overflow) (-?\d+) (\d+)>\n\Z")


@dataclass(frozen=True)
class Run:
    status: int  # what main returned
    output: bytes

    @property
    def text(self) -> str:
        return self.output.decode()


def harness_files(board: Board) -> dict[str, str]:
    """The text of all that goes around a program, by file name."""
    files = firmware.platform_files(board, STACK_BYTES)
    return files | {name: (FOLDER / name).read_text() for name in ("harness.c", "harness.h")}


def build_program(
    sources: Sequence[Path],
    board: Board,
    toolchain: firmware.Toolchain = "zig",
    flags: Sequence[str] = (),
    trap_unaligned: bool = False,
    depends_on: Iterable[Path] = (),
) -> Path:
    """Built with the firmware's flags, then `flags`, in which paths must be absolute.

    The build is cached by the sources, and by the C files and headers beside them or under
    an -I folder. List anything else that it reads, such as an .incbin, in `depends_on`.
    """
    if board.cpu.hosted:
        raise InputError(f"{board.name} is not bare metal. Choose one of the sim-m boards.")
    paths = [Path(source).resolve() for source in sources]
    nearby = [file for path in paths for file in path.parent.iterdir()]
    nearby += [file for flag in flags if flag[:2] == "-I" for file in Path(flag[2:]).rglob("*")]
    files = harness_files(board)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / firmware.FOLDER
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        command = [
            *compiler(board.cpu, toolchain),
            *firmware.firmware_flags(board.cpu),
            *(["-DHARNESS_TRAP_UNALIGNED"] if trap_unaligned else []),
            *flags,
            *(f"{firmware.FOLDER}/{name}" for name in files if name.endswith((".c", ".S"))),
            *map(str, paths),
        ]
        inputs = sorted({file for file in nearby if file.suffix in (".c", ".h", ".S", ".inc")})
        inputs += [*(folder / name for name in files), *depends_on]
        return compile_cached(command, folder.parent, inputs, "program.elf")


def run_program(
    sources: Sequence[Path],
    board: str | Board,
    *,
    toolchain: firmware.Toolchain = "zig",
    emulator: str | None = None,
    flags: Sequence[str] = (),
    trap_unaligned: bool = False,
    depends_on: Iterable[Path] = (),
    stdin: bytes = b"",
    timeout_s: float = 120,
) -> Run:
    """Raises DeviceFault, with the PC and its function, if the program faults.

    unicorn ignores the switch for `trap_unaligned`, so that takes QEMU, except on the Cortex-M0+,
    which always traps.
    """
    board = load_board(board) if isinstance(board, str) else board
    image = build_program(sources, board, toolchain, flags, trap_unaligned, depends_on)
    if trap_unaligned and board.cpu.name != "cortex-m0plus":
        if emulator == "unicorn":
            raise InputError(f"unicorn cannot trap unaligned access on {board.name}. Use qemu.")
        emulator = "qemu"
    return run_image(image, board, emulator, stdin, timeout_s)


def run_image(
    image: Path,
    board: Board,
    emulator: str | None = None,
    stdin: bytes = b"",
    timeout_s: float = 120,
) -> Run:
    """Runs a program that was linked with `harness_files`."""
    chosen = choose_emulator(board, emulator)
    assert chosen
    with serial_process(emulator_command(board, image, chosen)) as running:
        try:
            with serial.Serial(running.port, timeout=0.1, write_timeout=0) as port:
                output, last = converse(port, b"\1" + stdin, timeout_s)
        except OSError:
            raise ToolError(f"{chosen} stopped: {running.ending()}") from None
    how, value, status = last[1], int(last[2]), int(last[3])
    if how != b"exit":
        fault = Fault(value, lr=0, exception=3, status=status, stack_overflowed=how == b"overflow")
        raise DeviceFault(describe_fault(fault, image), pc=value, output=output)
    return Run(value, output)


def converse(port: serial.Serial, unsent: bytes, timeout_s: float) -> tuple[bytes, re.Match[bytes]]:
    output = bytearray()
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:  # the greeting of harness.c
        port.write(b"\0")
        if port.read(1):
            break
    while not (last := _LAST_LINE.search(bytes(output[-64:]))):
        if time.monotonic() > deadline:
            raise ToolError(f"The program ran past {timeout_s} s. It wrote {output[-500:]!r}.")
        if unsent and select.select([], [port], [], 0)[1]:
            unsent = unsent[port.write(unsent) :]
        if select.select([port], [port] if unsent else [], [], 0.5)[0]:
            output += port.read(port.in_waiting or 1)
    return bytes(output[: -len(last[0])]), last
