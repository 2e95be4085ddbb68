"""The cycle model against what Sods2/model-as-firmware measured on a Pico 2 at 150 MHz.

    python -m tools.timing.silicon

It rewrites its table in docs/cycle-model.md. The int8 matrix is the same work as was measured. The
models are not ours to run, so their time from SRAM is taken as given. A program that misses as
many lines, at the same pace, then gives the time that flash adds.
"""

from pathlib import Path
from typing import NamedTuple

from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import RUNTIME
from edgellm.targets.boards import load_board
from tools.pages import replace_table
from tools.timing.programs import time_program

CYCLES_PER_MS = 150_000
_LINE_BYTES, _LOOP_CYCLES, _PAUSE_CYCLES = 8, 14, 3


class Model(NamedTuple):
    name: str
    sram_ms: float
    flash_ms: float
    missed_kib: float
    streams: int = 1
    cores: int = 1

    @property
    def initialiser(self) -> str:
        lines = round(self.missed_kib * 1024 / _LINE_BYTES)
        cycles = self.sram_ms * CYCLES_PER_MS * self.cores / lines
        pause = round((cycles - _LOOP_CYCLES) / _PAUSE_CYCLES)
        return f"{{{lines},{self.streams},{self.cores},{pause},0}}"


class Row(NamedTuple):
    name: str
    cores: int
    measured: float
    modelled: float

    @property
    def error(self) -> float:
        return self.modelled / self.measured - 1


# results/bench_stream.csv, and results/phase3.csv with notes/FINDINGS.md F22.
MATRIX = {
    "int8 matrix, from SRAM": 199_682,
    "The same from flash, in order": 630_275,
    "The same, streamed by DMA": 438_802,
}
MODELS = (
    Model("MNIST in plain C, with every miss out of order", 9.52, 10.08, 8.0, streams=2),
    Model("Dense language model", 11.11, 23.18, 245.5),
    Model("Tree language model", 5.13, 9.43, 84.7),
    Model("Dense, two rows read by turns", 22.02, 44.47, 225.9, streams=2),
    Model("Dense, both cores reading flash", 6.81, 29.07, 221.7, cores=2),
    Model("Tree, both cores reading flash", 3.26, 11.33, 81.1, cores=2),
)


def compare() -> list[Row]:
    flags = [f"-I{folder}" for folder in (RUNTIME / "rp2", RUNTIME / "core", TEMPLATES)]
    flags += ["-DEL_STREAMS=1", "-DEL_STARTS_CORE=1", "-DEL_CORE_STACK_BYTES=1024"]
    flags += [
        '-DEL_HOT_SECTION=".ramfunc"',
        f"-DREADINGS={','.join(m.initialiser for m in MODELS)}",
    ]
    times = iter(time_program(Path(__file__).with_name("silicon.c"), load_board("pico2"), flags))
    rows = [Row(name, 1, measured, next(times)) for name, measured in MATRIX.items()]
    for model in MODELS:
        from_sram, from_flash = next(times), next(times)
        modelled = model.sram_ms * CYCLES_PER_MS + from_flash - from_sram
        rows.append(Row(model.name, model.cores, model.flash_ms * CYCLES_PER_MS, modelled))
    return rows


def main() -> None:
    rows = [
        (row.name, f"{row.measured:,.0f}", f"{row.modelled:,.0f}", f"{row.error:+.1%}")
        for row in compare()
    ]
    heading = "Work", "Measured, cycles", "Modelled", "Error"
    replace_table("cycle-model.md", "silicon", [heading, *rows])


if __name__ == "__main__":
    main()
