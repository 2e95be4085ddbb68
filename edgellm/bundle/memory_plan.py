"""The memory plan as users see it and as an export records it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
    ram_bytes: int  # arenas, stack, the firmware's variables, hot code and fast_ram_bytes
    code_bytes: int  # an upper bound for the library and its step table
    stack_bytes: int  # an upper bound for any call into the library
    hot_code_bytes: int = 0  # an upper bound for the inner loops, if they are copied to RAM
    snapshots: int = 0  # how many the firmware has room for
    weights_offset: int | None = None  # in their region, if they begin a sector for updates
    # For decoding on a Cortex-M with its tuned kernels; planner/speed.py has the method.
    estimated_instructions_per_token: int | None = None
    estimated_tokens_per_s: float | None = None
    estimated_cycles_per_token: int | None = None
    # Those cycles, as "arithmetic", "hand-overs", and waiting for each region by its name.
    estimated_cycles: Mapping[str, int] = field(default_factory=dict)
    faster_context: int | None = None  # a smaller one, whose spare RAM would gain speed
    faster_tokens_per_s: float | None = None
    # The rest is what the firmware does, and a library only under EDGELLM_FAST.
    cores: int = 1
    streams: bool = False  # what stays in flash comes by DMA
    copies: tuple[Arena, ...] = ()  # of weights and tables
    fast_ram_bytes: int = 0  # those, panels, hot steps and the second core's stack

    @property
    def firmware_cflags(self) -> tuple[str, ...]:
        flags = {"-DEL_CODE_IN_RAM": self.hot_code_bytes, "-DEDGELLM_FAST=1": self.fast_ram_bytes}
        return tuple(flag for flag, size in flags.items() if size)

    @property
    def limited_by(self) -> str | None:
        """What most of a token's time is estimated to go on."""
        return max(self.estimated_cycles, key=self.estimated_cycles.__getitem__, default=None)

    @property
    def deficit_bytes(self) -> int:
        return sum(max(region.used_bytes - region.size_bytes, 0) for region in self.regions)

    @property
    def fits(self) -> bool:
        return self.deficit_bytes == 0

    def to_json(self) -> dict[str, Any]:
        verdict = {"fits": self.fits, "deficit_bytes": self.deficit_bytes}
        return verdict | asdict(self) | {"limited_by": self.limited_by}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Plan":
        derived = ("fits", "deficit_bytes", "limited_by", "missing_cores")
        own = {key: value for key, value in values.items() if key not in derived}
        own["copies"] = tuple(Arena(**arena) for arena in values.get("copies", ()))
        own["arenas"] = tuple(Arena(**arena) for arena in values["arenas"])
        own["regions"] = tuple(RegionUse(**region) for region in values["regions"])
        return cls(**own)
