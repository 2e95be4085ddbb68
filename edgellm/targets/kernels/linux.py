"""The kernel sets of processors that run an operating system: 64-bit Arm and x86-64."""

import functools
import platform
import re
import subprocess
import sys
from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgellm.graph.constants import Encoding
from edgellm.graph.ops import CacheType
from edgellm.targets.kernels.kernel_set import PORTABLE, KernelSet, MatrixKernel, Role
from edgellm.targets.kernels.layout import TileLayout


def _in_pairs(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    """As vector/el_pairs.h describes."""
    return (2, 1) if role == "keys" else (32, 2)


def _matrices(int4: str, int5: str, int8: str, prepared_bytes: int) -> dict[Encoding, MatrixKernel]:
    """From the layouts. int4 and int5 share an el_nibble_tile.h, and what it prepares."""
    return {
        "int4": MatrixKernel(TileLayout(int4), prepared_bytes),
        "int5": MatrixKernel(TileLayout(int5), prepared_bytes),
        "int8": MatrixKernel(TileLayout(int8)),
    }


_IN_ROW_PAIRS = "r2 r1 r3 c3 c2 r0 c1 c0 c4"
_IN_FOURS = "c3 c2 r3 r2 r1 r0 c1 c0 c4"

NEON = KernelSet(
    name="neon",
    folders=("neon", "vector", "portable"),
    matrices=_matrices(_IN_ROW_PAIRS, _IN_ROW_PAIRS, "c4 c3 c2 r3 r2 c1 r1 r0 c0", 96),
    cache_lanes=_in_pairs,
    row_slices=8,
    code_bytes=65536,
    stack_bytes=2048,
)
DOTPROD = replace(
    NEON,
    name="dotprod",
    folders=("dotprod", *NEON.folders),
    matrices=_matrices("r3 r2 c3 c2 r1 r0 c1 c0 c4", _IN_FOURS, "r3 r2 c4 c3 c2 r1 r0 c1 c0", 64),
)
I8MM = replace(DOTPROD, name="i8mm", folders=("i8mm", *DOTPROD.folders), stack_bytes=4608)

AVX2 = replace(
    NEON,
    name="avx2",
    folders=("avx2", "vector", "portable"),
    matrices=_matrices(_IN_FOURS, _IN_FOURS, "c4 c3 c2 r3 r2 r1 r0 c1 c0", 40),
)
AVX512 = replace(AVX2, name="avx512", folders=("avx512", *AVX2.folders))
AVXVNNI = replace(AVX2, name="avxvnni", folders=("avxvnni", "vnni", *AVX2.folders))
AVX512VNNI = replace(AVX2, name="avx512vnni", folders=("avx512vnni", "vnni", *AVX512.folders))

# Best first, with the features that each needs, as Linux names them.
_NEEDS = (
    (AVX512VNNI, {"avx2", "avx512f", "avx512bw", "avx512_vnni"}),
    (AVX512, {"avx2", "avx512f", "avx512bw"}),
    (AVXVNNI, {"avx2", "avx_vnni"}),
    (AVX2, {"avx2"}),
    (I8MM, {"asimd", "asimddp", "i8mm"}),
    (DOTPROD, {"asimd", "asimddp"}),
    (NEON, {"asimd"}),
)
LINUX_SETS = tuple(kernels for kernels, _ in _NEEDS)


def usable_sets(features: Set[str]) -> list[KernelSet]:
    """The best comes first."""
    return [kernels for kernels, needs in _NEEDS if needs <= features] + [PORTABLE]


@functools.cache
def host_features() -> frozenset[str]:
    """What this machine's processor offers a 64-bit program. It is empty where that is unknown."""
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "linux" and sys.maxsize > 2**32:
            described = Path("/proc/cpuinfo").read_text(errors="replace")
            line = re.search(r"^(?:flags|Features)\s*:(.*)", described, re.MULTILINE)
            return frozenset(line[1].split() if line else ())
        if sys.platform == "darwin" and platform.machine() == "arm64":
            return frozenset({"asimd", "asimddp"})  # every Apple silicon Mac has these
        if sys.platform == "darwin":
            asked = ["sysctl", "-n", "machdep.cpu.leaf7_features"]
            return frozenset(subprocess.check_output(asked, text=True).lower().split()) & {"avx2"}
    return frozenset()
