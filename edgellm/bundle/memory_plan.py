"""The memory plan as users see it and as an export records it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Arena:
    region: str
    size_bytes: int


@dataclass(frozen=True)
class RegionUse:
    name: str
    kind: str
    size_bytes: int
    contents: Mapping[str, int]  # bytes by purpose

    @property
    def used_bytes(self) -> int:
        return sum(self.contents.values())


@dataclass(frozen=True, kw_only=True)
class Plan:
    context: int
    max_context: int  # the largest that fits; 0 if none does
    chunk: int  # tokens that prefill runs at once
    score_rows: int
    kernels: str
    arenas: tuple[Arena, ...]  # the first is scratch
    regions: tuple[RegionUse, ...]
    weights_region: str
    weight_bytes: int  # the tensors with their scales, before any padding for the kernels
    flash_bytes: int  # code, tables and weights; on a hosted board, the mapped file
    ram_bytes: int  # arenas, stack and the firmware's variables
    code_bytes: int  # an upper bound for the library and its step table
    stack_bytes: int  # an upper bound for any call into the library
    hot_code_bytes: int = 0  # an upper bound for the inner loops, if they are copied to RAM
    snapshots: int = 0  # how many the firmware has room for
    # For decoding on a Cortex-M with its tuned kernels; planner/speed.py has the method.
    estimated_instructions_per_token: int | None = None
    estimated_tokens_per_s: float | None = None

    @property
    def firmware_cflags(self) -> tuple[str, ...]:
        return ("-DEL_CODE_IN_RAM",) if self.hot_code_bytes else ()

    @property
    def deficit_bytes(self) -> int:
        return sum(max(region.used_bytes - region.size_bytes, 0) for region in self.regions)

    @property
    def fits(self) -> bool:
        return self.deficit_bytes == 0

    def to_json(self) -> dict[str, Any]:
        return {"fits": self.fits, "deficit_bytes": self.deficit_bytes, **asdict(self)}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Plan":
        own = {key: value for key, value in values.items() if key not in ("fits", "deficit_bytes")}
        own["arenas"] = tuple(Arena(**arena) for arena in values["arenas"])
        own["regions"] = tuple(RegionUse(**region) for region in values["regions"])
        return cls(**own)
