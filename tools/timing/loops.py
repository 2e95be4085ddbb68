"""The int4 inner loop of each core with the DSP extension, by the cycle model.

python -m tools.timing.loops
"""

import subprocess
import tempfile
from pathlib import Path

from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import runtime_files
from edgellm.device.build import compiler
from edgellm.device.cycles.pipelines import PIPELINES, block_cycles
from edgellm.device.cycles.thumb import Kind, decode
from edgellm.targets.boards import load_board
from edgellm.targets.kernels import kernels_for

_STEPS = 4  # in a group; each has 32 weights, in 16 multiplies


def _section(command: list[str], folder: str, name: str, source: str) -> bytes:
    subprocess.run([*command, "-o", "code.o"], input=source, text=True, cwd=folder, check=True)
    extract = ["arm-none-eabi-objcopy", "-O", "binary", "-j", name, "code.o", "code.bin"]
    subprocess.run(extract, cwd=folder, check=True)
    return (Path(folder) / "code.bin").read_bytes()


def assemble(code: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        command = ["arm-none-eabi-as", "-march=armv8.1-m.main+mve", "-mthumb"]
        return _section(command, scratch, ".text", f".syntax unified\n{code}\n")


def int4_loop_cycles(name: str) -> tuple[int, float]:
    """For 32 weights: a step of the loop, and the mean with a group's scales and the branch."""
    cpu = load_board(name).cpu
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in runtime_files(["el_int4.h"], kernels_for(cpu)).items():
            (Path(scratch) / file).write_text(text)
        command = [*compiler(cpu, "gcc"), f"-I{TEMPLATES}", "-I.", "-c", "-xc", "-"]
        command += ["-DEL_DUAL_ISSUE"] * cpu.dual_issue
        code = _section(command, scratch, ".text.edgellm_el_int4_tiles", '#include "el_int4.h"')
    every = decode(code)
    multiplies = [i for i, each in enumerate(every) if each.kind == Kind.MULTIPLY]
    first, second = (PIPELINES[cpu.name]().run(every[: multiplies[n] + 1]) for n in (16, 32))
    branch = next(i for i, each in enumerate(every) if each.kind == Kind.BRANCH)
    end = sum(each.size for each in every[: branch + 1])
    start = end + 2 * int.from_bytes(code[end - 2 : end], "little") % 0x1000 - 0x1000  # B<c>.W
    loop = (start, end - start)
    whole = block_cycles(cpu.name, lambda at, size: code[at : at + size], loop, loop)
    return second - first, whole / _STEPS


if __name__ == "__main__":
    for board in ("sim-m4", "sim-m33", "sim-m7"):
        print(
            "{}: {} cycles for 32 weights, {} with the scales".format(
                board, *int4_loop_cycles(board)
            )
        )
