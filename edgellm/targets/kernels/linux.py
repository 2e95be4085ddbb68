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

from edgellm.graph.ops import CacheType
from edgellm.targets.kernels.kernel_set import (
    PORTABLE,
    PORTABLE_INT5,
    KernelSet,
    MatrixKernel,
    Role,
)
from edgellm.targets.kernels.layout import TileLayout


def _in_pairs(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    """As vector/el_pairs.h describes."""
    return (2, 1) if role == "keys" else (32, 2)


NEON = KernelSet(
    name="neon",
    folders=("neon", "vector", "portable"),
    matrices={
        "int4": MatrixKernel(TileLayout("c4 c3 c2 r3 r2 r1 r0 c1 c0"), prepared_bytes=96),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("c4 c3 c2 r3 r2 c1 r1 r0 c0")),
    },
    cache_lanes=_in_pairs,
    code_bytes=32768,
)
DOTPROD = replace(
    NEON,
    name="dotprod",
    folders=("dotprod", *NEON.folders),
    matrices={
        "int4": MatrixKernel(TileLayout("r3 r2 c3 c2 r1 r0 c1 c0 c4"), prepared_bytes=64),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("r3 r2 c4 c3 c2 r1 r0 c1 c0")),
    },
)
I8MM = replace(DOTPROD, name="i8mm", folders=("i8mm", *DOTPROD.folders), stack_bytes=4608)

AVX2 = replace(
    NEON,
    name="avx2",
    folders=("avx2", "vector", "portable"),
    matrices={
        "int4": MatrixKernel(TileLayout("c3 c2 r3 r2 r1 r0 c1 c0 c4"), prepared_bytes=40),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("c4 c3 c2 r3 r2 r1 r0 c1 c0")),
    },
)
AVX512 = replace(AVX2, name="avx512", folders=("avx512", *AVX2.folders))

# Best first, with the features that each needs, as Linux names them.
_NEEDS = (
    (AVX512, {"avx2", "avx512f", "avx512bw"}),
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
