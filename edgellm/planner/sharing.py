"""How a step is divided: between two cores, and into panels that pass through RAM."""

from typing import NamedTuple

from edgellm.graph import ops
from edgellm.planner.placement import Placement

_MOST_GROUPS = 64  # EL_MOST_PARTS of el_quantize.h


class Panels(NamedTuple):
    tiles: int
    each: int
    tile_bytes: int

    @property
    def sizes(self) -> list[int]:
        """In tiles."""
        return [min(self.each, self.tiles - first) for first in range(0, self.tiles, self.each)]


def parts_of(op: ops.Op) -> int:
    """The units of a step that has one row, by the op's `_parts` function in C. 0 if it has none.

    Norm and Add have none: each core would repeat the pass that finds their exponent.
    """
    parts = 0
    match op:
        case ops.Gate():
            parts = -(-op.x.width // 4)
        case ops.Store():
            parts = op.n_heads
        case ops.Rope() if 2 * op.pairs * op.n_heads == op.width:
            parts = op.pairs
        case ops.Quantize() if op.blocks == 1:
            parts = op.groups * (op.groups <= _MOST_GROUPS)
    return parts if parts > 1 else 0


def panels_of(placement: Placement) -> dict[str, Panels]:
    """For each step whose matrix passes through the plan's panel, in order."""
    fast, shapes, found = placement.fast, placement.feeding.shapes, {}
    for op in placement.graph.ops if fast.panel_bytes else ():
        if isinstance(op, ops.Linear) and op.weight not in fast.copies:
            tiles, size = shapes.tiles[op.out]
            if (0 if fast.streams else shapes.kernels.panel_bytes) < size <= fast.panel_bytes:
                most = fast.panel_bytes // size
                most -= most % fast.cores if most > 1 else 0
                each = -(-tiles // -(-tiles // most))  # the same number of panels, evened out
                found[op.out] = Panels(tiles, min(each + each % fast.cores, most), size)
    return found
