"""Runs a standalone C program under the cycle model."""

from collections.abc import Sequence
from pathlib import Path

import serial

from edgellm.codegen.firmware import Toolchain
from edgellm.device.bare_core import emulated_as
from edgellm.device.cycles.meter import metered
from edgellm.device.launch import timing_emulator
from edgellm.device.process import serial_process
from edgellm.errors import ToolError
from edgellm.targets.boards import Board
from tools.bare_metal import build_program, converse


def time_program(
    source: Path, board: Board, flags: Sequence[str] = (), toolchain: Toolchain = "gcc"
) -> list[int]:
    """The cycles between its first and second reading of the counter, its third and fourth, ..."""
    emulator = timing_emulator(board)
    assert emulator
    machine = emulated_as(board, emulator)
    image = build_program([source], machine, toolchain, flags)
    with (
        metered(machine, image, emulator) as (command, meter),
        serial_process(command) as running,
        serial.Serial(running.port, timeout=0.1, write_timeout=0) as port,
    ):
        _, last = converse(port, b"\1", 120)
        marks = meter()[2:]  # the harness times itself first
    if last[1] != b"exit" or int(last[2]):
        raise ToolError(f"{source.name} ended with {last[0]!r}.")
    return [end - start for start, end in zip(marks[::2], marks[1::2], strict=True)]
