"""Cycles per multiply-accumulate of the Cortex-A matrix kernels, as llvm-mca estimates them.

    python -m tools.linux.cycles [--cpu cortex-a53] [--weights int4] [--toolchain zig]

QEMU lists the instructions that one tile executes, and llvm-mca runs that list through LLVM's model
of the core. So every load hits the cache and every branch is predicted. Each result is checked.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np

from edgellm.codegen import firmware
from edgellm.device.build import scratch_folder
from edgellm.device.emulators import emulator_command
from edgellm.graph.constants import Encoding
from edgellm.targets.board_cpus import CPUS
from edgellm.targets.boards import load_board
from tools.linux import matrix

CORES = ("cortex-a53", "cortex-a72")
TOKENS = (1, 2, 3, 4, 8)
ROWS, COLUMNS = 16, 576

_EXECUTED = re.compile(r"^Trace .*\[\w+/(\w+)/.*\] el_(?!prepare)", re.MULTILINE)
_LISTED = re.compile(r"^ *([0-9a-f]+):\s+(\S.*?)\s*(?:<|//|$)", re.MULTILINE)


def _llvm(tool: str, *arguments: str, given: str = "") -> str:
    if not shutil.which(tool):
        raise SystemExit(f"{tool} is not on the PATH. Install LLVM's tools: `apt install llvm`.")
    return subprocess.check_output([tool, *arguments], input=given, text=True)


@cache
def _instructions(image: str) -> dict[int, str]:
    """By address. Jumps lose their targets, and calls and returns become plain jumps."""
    listing = _llvm("llvm-objdump", "-d", "--no-show-raw-insn", "--mattr=+dotprod,+i8mm", image)
    found = {}
    for address, text in _LISTED.findall(listing):
        jump = "br x30" if text == "ret" else re.sub(r"^bl(r?)\b", r"b\1", text)
        found[int(address, 16)] = re.sub(r"(?<![#\w-])0x[0-9a-f]+$", ".", jump)
    return found


def cycles_of(instructions: list[str], core: str) -> int:
    options = ["-mtriple=aarch64", f"-mcpu={core}", "-iterations=1", "-json", "-all-views=false"]
    report = _llvm("llvm-mca", *options, "-summary-view", given="\n".join(instructions))
    return int(json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"])


def executed(core: str, toolchain: firmware.Toolchain, problem: matrix.Problem) -> list[str]:
    """The instructions of the multiplication, in order."""
    board = replace(load_board("sim-a53"), cpu=CPUS[core])
    image = matrix.image(board, problem.encoding, toolchain)
    qemu, *rest = emulator_command(board, image, "qemu")
    with scratch_folder() as folder:
        # One instruction to a block, under the option's old name and its new one.
        command = ["env", "QEMU_SINGLESTEP=1", "QEMU_ONE_INSN_PER_TB=1", qemu, "-d", "exec,nochain"]
        results, _ = matrix.multiply(
            [*command, "-D", os.fspath(folder / "log"), *rest], board, problem
        )
        addresses = _EXECUTED.findall((folder / "log").read_text())
    np.testing.assert_array_equal(results, problem.expected())
    listed = _instructions(str(image))
    return [listed[int(address, 16)] for address in addresses]


def cycles_per_mac(
    core: str, encoding: Encoding, toolchain: firmware.Toolchain, n_tokens: int
) -> float:
    problem = matrix.random_problem(encoding, ROWS, COLUMNS, n_tokens)
    return cycles_of(executed(core, toolchain, problem), core) / (ROWS * COLUMNS * n_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="append", choices=CORES)
    parser.add_argument("--weights", action="append", choices=matrix.ENCODINGS)
    parser.add_argument("--toolchain", action="append", choices=firmware.TOOLCHAINS)
    asked = parser.parse_args()
    print(f"Estimated cycles per multiply-accumulate, {ROWS} x {COLUMNS}, by tokens\n")
    print(f"| Core | Weights | Compiler | {' | '.join(map(str, TOKENS))} |")
    print("|---" * (3 + len(TOKENS)) + "|")
    for core, encoding, toolchain in itertools.product(
        asked.cpu or CORES,
        asked.weights or matrix.ENCODINGS,
        asked.toolchain or firmware.TOOLCHAINS,
    ):
        cells = [f"{cycles_per_mac(core, encoding, toolchain, count):.3f}" for count in TOKENS]
        print(f"| {' | '.join([core, encoding, toolchain, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
