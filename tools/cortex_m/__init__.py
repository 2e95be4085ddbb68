"""Counts the instructions that the Cortex-M kernels take, under emulation."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from edgellm.codegen.firmware import Toolchain
from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import runtime_files
from edgellm.targets.boards import load_board
from edgellm.targets.kernels import kernels_for
from tools.bare_metal import run_program


class Matmul(NamedTuple):
    bits: int
    rows: int
    columns: int
    tokens: int


MATMULS = (
    Matmul(4, 768, 288, 1),
    Matmul(4, 64, 64, 1),
    Matmul(4, 768, 288, 8),
    Matmul(8, 768, 288, 1),
)


def matrix_costs(board: str, toolchain: Toolchain = "zig") -> dict[Matmul, float]:
    """Instructions for each multiply-accumulate."""
    kernels = kernels_for(load_board(board).cpu)
    cases = ",".join("{" + ",".join(map(str, matmul)) + "}" for matmul in MATMULS)
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in runtime_files(["el_int4.h", "el_int8.h"], kernels).items():
            (Path(scratch) / name).write_text(text)
        shutil.copy(TEMPLATES / "edgellm.h", scratch)
        source = Path(shutil.copy(Path(__file__).with_name("matrix.c"), scratch))
        flags = [*kernels.cflags, f"-DCASES={cases}"]
        counts = run_program([source], board, toolchain=toolchain, flags=flags).text.split()
    return {
        matmul: int(count) / (matmul.rows * matmul.columns * matmul.tokens)
        for matmul, count in zip(MATMULS, counts, strict=True)
    }


def library_bytes(image: Path, name: str) -> int:
    """The code and tables of the export called `name` in a linked image, without its weights."""
    with image.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        return sum(
            symbol["st_size"]
            for symbol in symbols
            if symbol.name.startswith(("el_", f"{name}_")) and symbol.name != f"{name}_weights"
        )
