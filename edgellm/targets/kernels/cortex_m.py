"""The kernel sets for Cortex-M. Each header explains the layout that is chosen for it here."""

from dataclasses import replace

from edgellm.graph.numerics import KEY_BLOCK
from edgellm.graph.ops import CacheType
from edgellm.targets.kernels.kernel_set import PORTABLE_INT5, KernelSet, MatrixKernel, Role
from edgellm.targets.kernels.layout import TileLayout

# The hot loops are in assembly, so unrolling what is left only adds code.
_CFLAGS = ("-fno-unroll-loops",)
_STACK_BYTES = 2304  # most is the panel of el_panels.h
_PANEL_BYTES = 1664
_LANE = 8  # EL_LANE of el_lanes.h


def _plain_lanes(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    return _LANE, 1


def _dsp_lanes(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    if cache_type == "int16":
        return _LANE, 1
    return (2, 1) if role == "values" else (_LANE, 2)


def _helium_lanes(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    return (4, KEY_BLOCK) if (role, cache_type) == ("values", "int8") else (_LANE, 1)


ARMV7M = KernelSet(
    name="armv7m",
    folders=("armv7m", "cortex_m", "portable"),
    matrices={
        "int4": MatrixKernel(TileLayout("c4 c3 c2 r2 r1 r0 c1 c0"), prepared_bytes=136),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("c4 c3 c2 c1 c0 r1 r0"), prepared_bytes=128),
    },
    cache_lanes=_plain_lanes,
    cflags=_CFLAGS,
    code_bytes=4352,
    routine_bytes=(5120, 768),
    stack_bytes=_STACK_BYTES,
    panel_bytes=_PANEL_BYTES,
)
ARMV6M = replace(
    ARMV7M,
    name="armv6m",
    folders=("armv6m", "cortex_m", "portable"),
    cache_flip=0x8080,
    code_bytes=5632,
)
DSP = KernelSet(
    name="dsp",
    folders=("dsp", "armv7m", "cortex_m", "portable"),
    matrices={
        "int4": MatrixKernel(TileLayout("c4 c3 r1 r0 c1 c2 c0"), prepared_bytes=68),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("c4 c3 c2 r1 r0 c1 c0"), prepared_bytes=64),
    },
    cache_lanes=_dsp_lanes,
    cflags=_CFLAGS,
    cache_flip=0x0080,
    narrow_bytes=1152,
    pair_bytes=768,
    code_bytes=4352,
    routine_bytes=(5120, 768),
    stack_bytes=_STACK_BYTES,
    panel_bytes=_PANEL_BYTES,
)
HELIUM = KernelSet(
    name="helium",
    folders=("helium", "armv7m", "cortex_m", "portable"),
    matrices={
        "int4": MatrixKernel(TileLayout("r2 r1 r0 c3 c2 c1 c0 c4"), prepared_bytes=52),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("r2 r1 r0 c4 c3 c2 c1 c0"), prepared_bytes=36),
    },
    cache_lanes=_helium_lanes,
    cflags=_CFLAGS,
    code_bytes=5120,
    routine_bytes=(4864, 768),
    panel_bytes=2048,  # half of the smallest data cache
)

CORTEX_M_SETS = (ARMV6M, ARMV7M, DSP, HELIUM)
