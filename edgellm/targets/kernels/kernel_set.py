"""What the planner and the code generator must know of one instruction set's kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from edgellm.graph.constants import Encoding
from edgellm.graph.ops import CacheType, State
from edgellm.targets.kernels.layout import CacheLayout, TileLayout

Role = Literal["keys", "values", "both"]  # how attention reads a cache


@dataclass(frozen=True)
class MatrixKernel:
    layout: TileLayout
    prepared_bytes: int = 0  # for each group of a token; a multiple of 4


def slot_by_slot(role: Role, dim: int, cache_type: CacheType) -> tuple[int, int]:
    return dim, 1


@dataclass(frozen=True)
class KernelSet:
    """A header comes from the first of `folders`, under templates/runtime, that has it."""

    name: str
    folders: tuple[str, ...]
    matrices: Mapping[Encoding, MatrixKernel]
    cache_lanes: Callable[[Role, int, CacheType], tuple[int, int]] = slot_by_slot  # dims, slots
    cache_flip: int = 0  # EL_CACHE_FLIP of el_cache.h
    row_slices: int = 0  # EL_ROW_SLICES of el_attention.h
    cflags: tuple[str, ...] = ()  # what the library needs beyond the processor's own flags
    # Upper bounds over both compilers, which tests hold against the linked image.
    code_bytes: int = 5120  # what it adds to the ops' own code
    routine_bytes: tuple[int, int] = (0, 0)  # assembly: with int4 alone, and for each other type
    # Loops that only some models get: for rows of two groups, and for heads that share values.
    narrow_bytes: int = 0
    pair_bytes: int = 0
    stack_bytes: int = 1280  # of a whole call into the library, on a 32-bit core
    panel_bytes: int = 0  # the largest tile that prefill reads from flash once; see el_panels.h

    def cache_layout(self, ring: State, role: Role) -> CacheLayout:
        assert ring.type != "row"
        item_bytes, flip = (2, 0) if ring.type == "int16" else (1, self.cache_flip)
        lanes = self.cache_lanes(role, ring.shape[1], ring.type)
        return CacheLayout(ring.shape[1], item_bytes, *lanes, flip)


PORTABLE_INT5 = MatrixKernel(TileLayout("c3 c2 r1 r0 c1 c0 c4"))
PORTABLE = KernelSet(
    name="portable",
    folders=("portable",),
    code_bytes=12288,  # clang unrolls its loops
    matrices={
        "int4": MatrixKernel(TileLayout("r1 r0 c3 c2 c1 c0 c4")),
        "int5": PORTABLE_INT5,
        "int8": MatrixKernel(TileLayout("r1 r0 c4 c3 c2 c1 c0")),
    },
)
