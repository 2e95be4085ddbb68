"""What a snapshot must hold: the state that later tokens overwrite."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgellm.graph.numerics import KEY_BLOCK, round_up
from edgellm.planner.addons import Addon
from edgellm.planner.programs import Program
from edgellm.planner.shapes import ALIGNMENT

HEADER_BYTES = 288  # el_rewind.h checks at compile time that its structure fits

_MOST_FIRMWARE_BYTES = 1 << 30  # a program's variables must stay well under 2 GiB


@dataclass(frozen=True)
class Snapshots:
    parts: dict[str, int]  # bytes, by the name of the state
    rewinds: bool  # nothing but the last hidden row is ever overwritten
    wanted: int

    @property
    def size_bytes(self) -> int:
        return round_up(HEADER_BYTES + sum(self.parts.values()), ALIGNMENT)

    @property
    def count(self) -> int:
        """How many the firmware keeps."""
        return min(self.wanted, _MOST_FIRMWARE_BYTES // self.size_bytes)


def plan_snapshots(feeding: Program, addons: Sequence[Addon]) -> Snapshots | None:
    if not (addon := next((each for each in addons if each.firmware_snapshots), None)):
        return None
    shapes, parts = feeding.shapes, dict(feeding.state)
    if shapes.graph.endless:  # all of it, with the add-on's list of tokens
        parts[f"{addon.name}/state"] = addon.state_size(shapes.context)
    else:
        for ring in (state for state in shapes.graph.state if state.kind == "ring"):
            cache = shapes.cache(ring)
            if cache.blocks * KEY_BLOCK >= shapes.context - cache.n_keep:
                del parts[ring.name]
    return Snapshots(parts, len(parts) == 1, addon.firmware_snapshots)
