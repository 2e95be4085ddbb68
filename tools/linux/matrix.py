"""Instructions per multiply-accumulate of the Cortex-A matrix kernels, counted under QEMU.

    python -m tools.linux.matrix

The counts include preparing the activations and applying every scale. Each result is checked.
"""

import functools
import itertools
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgellm.codegen import firmware
from edgellm.codegen.runtime import runtime_files
from edgellm.device.build import compile_cached, compiler, scratch_folder
from edgellm.device.emulators import counting, emulator_command
from edgellm.files import resources
from edgellm.graph.constants import Constant, Encoding, Matrix, multiplier_budget, sub_scale_limit
from edgellm.graph.formats import FORMATS
from edgellm.graph.numerics import GROUP
from edgellm.targets.boards import Board, load_board
from edgellm.targets.kernels import kernels_for

BOARDS = ("sim-a53", "sim-a76", "jetson-thor")
ROWS, COLUMNS = 1536, 576
ENCODINGS = [format.name for format in FORMATS.values()]


@dataclass(frozen=True)
class Problem:
    encoding: Encoding
    matrix: Matrix
    values: NDArray[np.int8]  # [tokens, columns]
    multipliers: NDArray[np.int32]  # [tokens, groups]

    def expected(self) -> NDArray[np.int64]:
        weights = self.matrix.values.astype(np.int64)
        if self.matrix.sub_scales is not None:
            weights *= np.repeat(self.matrix.sub_scales, GROUP, axis=1)
        x = self.values * np.repeat(self.multipliers, GROUP, axis=1).astype(np.int64)
        return (x @ weights.T) * self.matrix.row_scales >> 16


def random_problem(
    encoding: Encoding, rows: int, columns: int, n_tokens: int, extreme: bool = False
) -> Problem:
    """An extreme one has only the ends of each range, and each group all at one end."""
    rng, groups = np.random.default_rng(columns + n_tokens), columns // GROUP

    def draw(low: int, high: int, count: int, width: int, run: int = 1) -> NDArray[np.int64]:
        if extreme:
            return np.repeat(rng.choice([low, high], (count, width // run)), run, axis=1)
        return rng.integers(low, high + 1, (count, width))

    format = FORMATS[encoding]
    limit = sub_scale_limit(columns, format)
    most = min(255, multiplier_budget(columns) // groups)
    matrix = Matrix(
        draw(*format.bounds, rows, columns, GROUP).astype(np.int8),
        draw(-limit, limit, rows, groups).astype(np.int8) if format.has_sub_scales else None,
        draw(-32768, 32767, rows, 1).astype(np.int16).ravel(),
        0,
    )
    values = draw(-127, 127, n_tokens, columns, GROUP).astype(np.int8)
    return Problem(encoding, matrix, values, draw(1, most, n_tokens, groups).astype(np.int32))


@functools.cache
def image(board: Board, encoding: Encoding, toolchain: firmware.Toolchain, *flags: str) -> Path:
    """matrix.c with the board's kernel."""
    kernels, header = kernels_for(board.cpu), f"el_{encoding}.h"
    files = runtime_files([header, "el_processor.h"], kernels) | firmware.platform_files(board, 0)
    files["edgellm.h"] = (resources.TEMPLATES / "export" / "edgellm.h").read_text()
    files["matrix.c"] = Path(__file__).with_suffix(".c").read_text()
    command = [*compiler(board.cpu, toolchain), "-std=c99", "-O2", *flags]
    command += [f"-DKERNEL=el_{encoding}", f'-DKERNEL_HEADER="{header}"', "matrix.c", *board.port]
    with scratch_folder() as folder:
        for name, text in files.items():
            (folder / name).write_text(text)
        return compile_cached(command, folder, sorted(folder.iterdir()), "matrix")


def build(
    board: Board, encoding: Encoding, toolchain: firmware.Toolchain, *flags: str
) -> list[str]:
    """The command that runs that image."""
    built = image(board, encoding, toolchain, *flags)
    return counting(emulator_command(board, built, "qemu")) if board.emulators else [str(built)]


def multiply(command: list[str], board: Board, problem: Problem) -> tuple[NDArray[np.int32], int]:
    """The results, as [tokens, rows], and the ticks that they took."""
    layout = kernels_for(board.cpu).matrices[problem.encoding].layout
    constant = Constant(problem.encoding, problem.matrix.values.shape)
    n_tokens, groups = problem.multipliers.shape
    sizes = struct.pack(
        "<4I", layout.tiles(constant), groups, n_tokens, layout.tile_bytes(constant)
    )
    tokens = np.hstack([problem.multipliers.view(np.int8), problem.values])
    given = sizes + layout.pack(constant, problem.matrix).tobytes() + tokens.tobytes()
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    results = np.frombuffer(output, "<i4", offset=8).reshape(n_tokens, -1)
    return results, int.from_bytes(output[:8], "little")


def instructions_per_mac(command: list[str], board: Board, problem: Problem) -> float:
    results, ticks = multiply(command, board, problem)
    np.testing.assert_array_equal(results, problem.expected())
    return ticks / (problem.matrix.values.size * len(problem.values))


def main() -> None:
    print(f"{ROWS} x {COLUMNS}\n\n| Kernels | Weights | Compiler | One token | Eight tokens |")
    print("|---" * 5 + "|")

    for name, encoding, toolchain in itertools.product(BOARDS, ENCODINGS, firmware.TOOLCHAINS):
        board = load_board(name)
        command = build(board, encoding, toolchain)
        one, eight = (
            instructions_per_mac(command, board, random_problem(encoding, ROWS, COLUMNS, n_tokens))
            for n_tokens in (1, 8)
        )
        print(f"| {board.cpu.kernels} | {encoding} | {toolchain} | {one:.3f} | {eight:.3f} |")


if __name__ == "__main__":
    main()
