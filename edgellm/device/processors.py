"""Refuses what cannot be done for a board's processor, and names the way out."""

from edgellm.codegen.firmware import Toolchain
from edgellm.errors import InputError
from edgellm.targets.boards import Board

_SAME_BITS = "pass --board host, which computes the same bits on this computer"


def require_firmware(board: Board) -> None:
    if not board.cpu.has_firmware:
        raise InputError(
            f"edgellm has no start-up code for the {board.cpu.name} of {board.name}, so it builds "
            "no firmware for it. Link the export's library into your own project, and check it "
            "with its self-test or `edgellm verify DIR --port PORT` (see Other processors in "
            f"docs/boards.md). To try the model, {_SAME_BITS}."
        )


def require_emulation(board: Board) -> None:
    require_firmware(board)
    if not board.cpu.runs_here:
        raise InputError(
            f"edgellm cannot emulate the {board.cpu.name} of {board.name}. Use the board itself "
            f"with `edgellm flash --ssh USER@HOST`, or {_SAME_BITS}."
        )


def require_cross_compiler(board: Board, toolchain: Toolchain | None) -> None:
    """Without one, the runner would be built for this computer."""
    cpu = board.cpu
    key, given = ("gcc", cpu.gcc != "gcc") if toolchain == "gcc" else ("zig_target", cpu.zig_flags)
    if not (given or cpu.name == "host"):
        other = ", pass --toolchain gcc" * (key != "gcc" and cpu.gcc != "gcc")
        raise InputError(
            f"edgellm does not know how to compile for the {cpu.name} of {board.name}. Give "
            f"`{key}` in the [compiler] table of its board file{other}, or pass --build-on-board."
        )
