"""Regenerates the tables of boards and of larger models in docs/performance.md.

python -m tools.timing.boards stories260K.bin tok512.bin
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.device.launch import timing_emulator
from edgellm.exporter import export
from edgellm.planner.speed import POSITIONS
from edgellm.session.opener import start_device
from edgellm.spec import FfnSpec
from edgellm.verifier.bench import Cycles, bench
from tests.support.exports import quick_options
from tests.support.models import attention, layer, random_model, tiny
from tools.pages import replace_table

BOARDS = (
    *("pico", "pico2", "pico-plus-2", "nucleo-f446re", "stm32f4-disco"),
    *("nucleo-h743zi", "nrf52840-dk", "mps3-an547"),
)
# llama2.c, from docs/performance.md: instructions for each token, its weights and its heap.
PEER_INSTRUCTIONS = {
    "cortex-m0plus": 26_300_000,
    "cortex-m4": 1_490_000,
    "cortex-m33": 1_490_000,
    "cortex-m7": 1_470_000,
    "cortex-m55": 593_000,
}
PEER_FLASH_BYTES, PEER_RAM_BYTES = 316_160, 305_000
# Width, heads, their size, layers, FFN width and vocabulary; then the positions that are timed.
LARGER = {
    "1.3M": ((128, 4, 32, 6, 352, 1024), 8),
    "15M, as stories15M": ((288, 6, 48, 6, 768, 32000), 2),
}

Row = Sequence[str]


def timed(made: Export, positions: int) -> Cycles:
    print(made.path.name, file=sys.stderr)
    with start_device(made, emulator=timing_emulator(made.board), timed=True) as device:
        cycles = bench(made, device, positions).cycles
    assert cycles
    return cycles


def rate(made: Export, cycles: float) -> str:
    return f"{float(f'{made.board.clock_hz / cycles:.3g}'):,g}"


def peer(made: Export) -> str:
    """With no wait states, and as many instructions a cycle as the core can ever issue."""
    board = made.board
    room = {
        kind: [r.size_bytes for r in board.regions if r.kind == kind] for kind in ("flash", "ram")
    }
    if max(room["flash"]) < PEER_FLASH_BYTES or max(room["ram"]) < PEER_RAM_BYTES:
        return "Does not fit"
    return f"Under {rate(made, PEER_INSTRUCTIONS[board.cpu.name] / (1 + board.cpu.dual_issue))}"


def board_rows(source: Export, folder: Path) -> Iterator[Row]:
    yield "Board", "MHz", "Cores", "Weights in RAM", "Decode", "Prefill", "`plan`", "llama2.c"
    for board in BOARDS:
        made = export(source, board, folder / board, Options())
        cycles, plan = timed(made, POSITIONS), made.plan
        copied = sum(region.contents.get("copies of weights", 0) for region in plan.regions)
        stored = sum(region.contents.get("weights", 0) for region in plan.regions)
        error = cycles.decode / (plan.estimated_cycles_per_token or 1) - 1
        yield (
            *(f"`{board}`", f"{made.board.clock_hz / 1e6:g}", str(plan.cores)),
            *(f"{copied / stored:.0%}", rate(made, cycles.decode), rate(made, cycles.prefill)),
            *(f"{error:+.1%}", peer(made)),
        )


def larger_rows(folder: Path) -> Iterator[Row]:
    yield "Weights", "Flash, bytes", "PSRAM, bytes", "`plan`", "Positions", "Decode", "Prefill"
    for name, ((dim, heads, size, layers, width, vocabulary), positions) in LARGER.items():
        each = layer(attention(heads, heads, size), FfnSpec(width=width))
        spec = replace(tiny(*[each] * layers, vocab_size=vocabulary, dim=dim), max_context=1024)
        made = export(random_model(spec), "pico-plus-2", folder / str(dim), quick_options())
        cycles, plan = timed(made, positions), made.plan
        yield (
            *(name, f"{plan.flash_bytes:,}", f"{plan.regions[-1].used_bytes:,}"),
            *(f"{plan.estimated_tokens_per_s:g}", str(positions)),
            *(rate(made, cycles.decode), rate(made, cycles.prefill)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="stories260K.bin")
    parser.add_argument("tokenizer", type=Path, help="tok512.bin")
    parser.add_argument("--only", choices=("boards", "larger"), help="one table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "larger":
            options = quick_options(tokenizer=arguments.tokenizer, context=POSITIONS)
            source = export(arguments.checkpoint, "sim-m4", f"{scratch}/stories", options)
            replace_table("performance.md", "boards", board_rows(source, Path(scratch)))
        if arguments.only != "boards":
            replace_table("performance.md", "larger", larger_rows(Path(scratch)))


if __name__ == "__main__":
    main()
