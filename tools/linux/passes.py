"""Where a pass's time goes on this machine, by its number of rows and its place in the context.

    python -m tools.linux.passes EXPORT [OTHER ...] --rows 1 2 4 8 --positions 64 4096

Exports are for `host`, with the default name, and take turns. Run this on an idle machine.
"""

import argparse
import itertools
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import Export, load_export
from edgellm.codegen import firmware
from edgellm.device.build import compile_cached, compiler
from edgellm.graph import ops

HERE = Path(__file__).parent


def program(export: Export, toolchain: firmware.Toolchain) -> Path:
    folder = export.path.resolve()
    sources = [HERE / "passes.c", folder / "src/model.c", folder / "firmware/pool.c"]
    command = [*compiler(export.board.cpu, toolchain), *firmware.firmware_flags(export.board.cpu)]
    command.append(f"-I{folder}")  # or zig's cache gives the passes.c of another export
    inputs = [*sources, *sorted(folder.rglob("*.h"))]
    return compile_cached([*command, *map(str, sources)], folder, inputs, "passes")


def measure(
    export: Export, built: Path, threads: int, repeats: int, passes: list[tuple[int, int]]
) -> NDArray[np.float64]:
    """[repeats, passes, the seconds that passes.c prints]. An unmeasured pass pages things in."""
    numbers = [threads, 1, 0, 1, *itertools.chain(*passes * repeats)]
    output = subprocess.check_output([built, export.path / "weights.bin", *map(str, numbers)])
    lines = [line.split() for line in output.splitlines()[1:]]
    return np.array(lines, np.float64).reshape(repeats, len(passes), -1)


def cells(export: Export, seconds: NDArray[np.float64], threads: int) -> list[str]:
    """Medians over the repeats of one pass."""
    in_tasks, in_pool, steps = seconds[:, 0], seconds[:, 1], seconds[:, 2:]
    total = steps.sum(axis=1)
    matrices, attention = (
        steps[:, [isinstance(op, kind) for op in export.graph.ops]].sum(axis=1)
        for kind in (ops.Linear, ops.Attention)
    )
    times = [f"{np.median(each) * 1e3:.2f}" for each in (total, matrices, attention)]
    shares = total - in_pool, in_pool - in_tasks / threads
    return times + [f"{np.median(each / total):.1%}" for each in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--positions", type=int, nargs="+", default=[64])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each export")
    parser.add_argument("--repeats", type=int, default=5, help="of each pass, in a turn")
    parser.add_argument("--toolchain", choices=firmware.TOOLCHAINS, default="zig")
    asked = parser.parse_args()
    exports = [load_export(path) for path in asked.exports]
    programs = [(export, program(export, asked.toolchain)) for export in exports]
    passes = list(itertools.product(asked.positions, asked.rows))
    rounds = [
        [measure(*each, asked.threads, asked.repeats, passes) for each in programs]
        for _ in range(asked.rounds)
    ]
    print("| Export | Position | Rows | ms | Matrices | Attention | On one thread | Waiting |")
    print("|---" * 8 + "|")
    for (at, (position, rows)), (index, export) in itertools.product(
        enumerate(passes), enumerate(exports)
    ):
        seconds = np.concatenate([each[index][:, at] for each in rounds])
        row = [export.path.name, str(position), str(rows), *cells(export, seconds, asked.threads)]
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
