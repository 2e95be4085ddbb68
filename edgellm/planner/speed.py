"""Estimates a Cortex-M's speed from shapes and a placement. docs/cycle-model.md has the method."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgellm.planner.costs import POSITIONS as POSITIONS
from edgellm.planner.placement import Placement
from edgellm.planner.sharing import Panels, panels_of
from edgellm.planner.workload import Load, rows_of
from edgellm.targets.board_timing import Cache, Timing

ARITHMETIC, HAND_OVERS = "arithmetic", "hand-overs"

_PARAMETER_BYTES = 64  # of a step
_STRAIGHT_BYTES = 40  # of code, between jumps
_PANEL_CYCLES = 230  # to start a transfer
_CHOOSING_CYCLES = 70  # for each step, where there is a second core or a panel to consider


@dataclass(frozen=True)
class Estimate:
    instructions: int
    cycles: dict[str, float]  # by what they are spent on: the two above, or waiting for a region

    @property
    def total(self) -> float:
        return sum(self.cycles.values())


def estimate(placement: Placement, loads: Sequence[Load]) -> Estimate | None:
    """For each token, over the first positions. None where nothing has been counted."""
    if placement.request.kernels.name == "portable" or not any(load.cycles for load in loads):
        return None
    spent = {purpose: n for purpose, n in _Token(placement).run(loads).items() if n >= 1}
    return Estimate(round(sum(load.instructions for load in loads)), spent)


class _Read(NamedTuple):
    region: str
    cache: Cache | None
    size_bytes: float
    stall: float  # if it all misses
    again: float  # how often, if no cache holds it from one time to the next
    shared_as: object  # not None if other steps read the same bytes


class _Token:
    """Walks the steps, and keeps track of the panel that is on its way."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.fast, self.board = placement, placement.fast, placement.request.board
        self.timings = {region.name: region.timing for region in self.board.regions}
        self.panels = panels_of(placement) if self.fast.streams else {}
        self.rows = rows_of(placement)
        self.cycles: dict[str, float] = defaultdict(float)
        self.ahead = 0.0  # for how long the next panel has been on its way

    def run(self, loads: Sequence[Load]) -> dict[str, float]:
        reads = [list(self._reads(load)) for load in loads]
        missing = _miss_rates([read for own in reads for read in own])
        coming = list(self.panels.values())
        choosing = _CHOOSING_CYCLES * bool(self.fast.cores > 1 or self.fast.panel_bytes)
        self.ahead = float("inf")
        for load, own in zip(loads, reads, strict=True):
            if load.op is self.placement.graph.head[0]:
                self._end_call(coming)
            for read in own:
                self.cycles[read.region] += _stall(read, missing) / self.rows
            self._spend(ARITHMETIC, choosing / self.rows)
            if load.op.out in self.panels:
                self._stream(load, coming.pop(0))
            else:
                self._compute(load, 1, 1 if self._is_read_alone(load) else load.units)
        self._end_call([])
        return self.cycles

    def _spend(self, purpose: str, cycles: float) -> None:
        self.cycles[purpose] += cycles
        self.ahead += cycles * self.rows

    def _compute(self, load: Load, share: float, units: int) -> None:
        cores, divisible = self.board.cores, (load.cycles - load.alone) * share
        if self.fast.cores == 1 or units < 2 or divisible * self.rows < 2 * cores.hand_over_cycles:
            self._spend(ARITHMETIC, load.alone + divisible)
            return
        longer = load.alone + divisible * -(-units // 2) / units
        self._spend(ARITHMETIC, longer * (1 + cores.sharing_percent / 100))
        self._spend(HAND_OVERS, cores.hand_over_cycles / self.rows)

    def _is_read_alone(self, load: Load) -> bool:
        """As el_suits_two_cores decides."""
        timing = load.bulk and self.timings[self._region_of(load.bulk)]
        return bool(timing and timing.external and self.rows < 4)

    def _stream(self, load: Load, panels: Panels) -> None:
        for tiles in panels.sizes:
            self._await(panels, tiles)
            self._compute(load, tiles / panels.tiles, tiles)
            self.cycles[ARITHMETIC] += _PANEL_CYCLES / self.rows

    def _await(self, panels: Panels, tiles: int) -> None:
        region = self.placement.plan.weights_region
        if timing := self.timings[region]:
            fetch = timing.other_line_cycles + tiles * panels.tile_bytes * timing.cycles_per_byte
            self.cycles[region] += max(fetch - self.ahead, 0) / self.rows
        self.ahead = 0

    def _end_call(self, coming: list[Panels]) -> None:
        """A call ends only when the panel that is on its way has come."""
        for panels in (coming or list(self.panels.values()))[:1]:
            self._await(panels, panels.each)
        self.ahead = float("inf")

    def _region_of(self, name: str) -> str:
        plan = self.placement.plan
        if copy := self.fast.copies.get(name):
            return self.fast.memories[copy.memory].region
        arena = self.placement.addresses[name].arena if name in self.placement.addresses else 0
        return plan.weights_region if arena is None else plan.arenas[arena].region

    def _reads(self, load: Load) -> Iterator[_Read]:
        for name, size, runs, lookups in load.readings:
            timing = self.timings[region := self._region_of(name)]
            if timing and lookups:
                lines = min(lookups, size / timing.line_bytes)
                yield _data(region, timing, lines * timing.line_bytes, lines, lookups / lines, name)
            elif timing and not (name == load.bulk and load.op.out in self.panels):
                yield _data(region, timing, size, runs)
        flash = next(each for each in self.board.regions if each.kind == "flash")
        if (timing := flash.timing) and not self.fast.hot_steps:
            size = sum(load.code_bytes[bool(self.placement.plan.hot_code_bytes) :])
            line = timing.next_code_line_cycles
            stall = size / timing.line_bytes * line
            stall += size / _STRAIGHT_BYTES * (timing.other_line_cycles - line)
            yield _Read(flash.name, timing.code_cache, size, stall, load.code_rounds, type(load.op))
            yield _data(flash.name, timing, _PARAMETER_BYTES, 3)


def _data(
    region: str, timing: Timing, size: float, runs: float, again: float = 1, name: str | None = None
) -> _Read:
    jumps = runs * (timing.other_line_cycles - timing.next_line_cycles)
    return _Read(
        region, timing.data_cache, size, size * timing.cycles_per_byte + jumps, again, name
    )


def _miss_rates(reads: list[_Read]) -> dict[str, float]:
    """For each cache, how much it loses between tokens: nothing while half of it is enough, and
    everything from twice its size."""
    load: dict[str, float] = defaultdict(float)
    seen = set()
    for read in reads:
        if read.cache and read.shared_as not in seen:
            load[read.cache.name] += read.size_bytes / read.cache.size_bytes
        if read.shared_as:
            seen.add(read.shared_as)
    return {name: min(max(each - 0.5, 0) / 1.5, 1) for name, each in load.items()}


def _stall(read: _Read, missing: dict[str, float]) -> float:
    if read.cache is None:
        return read.stall * read.again
    held = min(read.cache.size_bytes / max(read.size_bytes, 1), 1)
    return read.stall * (missing.get(read.cache.name, 0) + (read.again - 1) * (1 - held))
