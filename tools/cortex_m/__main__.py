"""Regenerates the Cortex-M tables of docs/performance.md.

python -m tools.cortex_m stories260K.bin tok512.bin
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.codegen.firmware import Toolchain
from edgellm.device.build import build_firmware
from edgellm.exporter import Source, export
from edgellm.planner.speed import POSITIONS
from edgellm.session.opener import start_device
from edgellm.spec import FfnSpec
from edgellm.verifier.bench import bench
from tests.support.exports import quick_options
from tests.support.models import AWKWARD, attention, layer, random_model, tiny
from tools.cortex_m import MATMULS, library_bytes, matrix_costs
from tools.pages import replace_table

BOARDS = ("sim-m0plus", "sim-m3", "sim-m4", "sim-m7", "sim-m33", "sim-m55")
ONE_OF_EACH = ("sim-m0plus", "sim-m3", "sim-m4", "sim-m55")
STORIES_15M = replace(
    tiny(*[layer(attention(6, 6, 48), FfnSpec(width=768))] * 6, vocab_size=32000, dim=288),
    max_context=256,
)
LARGE_POSITIONS = 16

Row = Sequence[str]


def measure(made: Export, toolchain: Toolchain = "zig") -> tuple[int, int]:
    """Decode and prefill, in instructions for each token."""
    print(f"{made.path.name} with {toolchain}", file=sys.stderr)
    with start_device(made, toolchain=toolchain) as device:
        summary = bench(made, device, min(made.context, POSITIONS)).summary()
    return summary["decode_instructions_per_token"], summary["prefill_instructions_per_token"]


def on_boards(source: Source, options: Options, boards: Row, stem: Path) -> Iterator[Export]:
    """It is quantised once."""
    for board in boards:
        source = export(source, board, f"{stem}-{board}", options)
        options = Options()
        yield source


def stories_rows(exports: Iterable[Export]) -> Iterator[Row]:
    yield "Board", "Decode", "With GCC", "Prefill", "Of decode", "Library, bytes", "RAM, bytes"
    for made in exports:
        (decode, prefill), (with_gcc, _) = measure(made), measure(made, "gcc")
        sizes = library_bytes(build_firmware(made), made.name), made.plan.ram_bytes
        counts = (f"{count:,}" for count in (decode, with_gcc, prefill))
        yield f"`{made.board.name}`", *counts, f"{prefill / decode:.2f}", *(f"{n:,}" for n in sizes)


def model_rows(models: dict[str, Iterator[Export]]) -> Iterator[Row]:
    yield "Model", "Board", "Decode", "Prefill", "Of decode", "The plan's estimate"
    for name, exports in models.items():
        for made in exports:
            decode, prefill = measure(made)
            error = (made.plan.estimated_instructions_per_token or 0) / decode - 1
            figures = f"{decode:,}", f"{prefill:,}", f"{prefill / decode:.2f}", f"{error:+.0%}"
            yield name, f"`{made.board.name}`", *figures
            name = ""


def matrix_rows() -> Iterator[Row]:
    yield (
        "Board",
        *(
            f"int{p.bits}, {p.rows} x {p.columns}" + f", {p.tokens} tokens" * (p.tokens > 1)
            for p in MATMULS
        ),
    )
    for board in ONE_OF_EACH:
        yield f"`{board}`", *(f"{cost:.3f}" for cost in matrix_costs(board).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="stories260K.bin")
    parser.add_argument("tokenizer", type=Path, help="tok512.bin")
    parser.add_argument("--only", choices=("matrix", "stories", "models"), help="one table")
    arguments = parser.parse_args()
    stories = {"tokenizer": arguments.tokenizer, "context": 256}

    with tempfile.TemporaryDirectory() as scratch:

        def exports(stem: str, source: Source, boards: Row, **settings: object) -> Iterator[Export]:
            return on_boards(source, quick_options(**settings), boards, Path(scratch) / stem)

        models = {
            "stories260K, int8 weights and an int16 cache": exports(
                "int8", arguments.checkpoint, ONE_OF_EACH, weights="int8", kv="int16", **stories
            ),
            "Awkward widths": exports("awkward", random_model(AWKWARD), ONE_OF_EACH, context=256),
            f"stories15M's shape, {LARGE_POSITIONS} positions": exports(
                "15M", random_model(STORIES_15M), ONE_OF_EACH, context=LARGE_POSITIONS
            ),
        }
        tables = {
            "matrix": matrix_rows(),
            "stories": stories_rows(exports("stories", arguments.checkpoint, BOARDS, **stories)),
            "models": model_rows(models),
        }
        for name, rows in tables.items():
            if arguments.only in (None, name):
                replace_table("performance.md", name, rows)


if __name__ == "__main__":
    main()
