"""Spends the RAM that a placement leaves free on whatever saves the most time.

Nothing here moves an arena, so the library works without any of it. For each way of using hot code
and panels it fills what is left with constants, and it keeps the fastest by the estimate.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from edgellm.bundle.memory_plan import Arena
from edgellm.bundle.options import Options
from edgellm.graph import ops
from edgellm.graph.numerics import round_up
from edgellm.planner import speed
from edgellm.planner.bounds import core_stack_bytes, hot_code_bytes, hot_steps_bytes
from edgellm.planner.placement import HELD, Copy, Fast, Placement, Regions
from edgellm.planner.shapes import ALIGNMENT
from edgellm.planner.sharing import panels_of
from edgellm.planner.workload import loads_of, size_of
from edgellm.targets.boards import Region

_MEMORIES = 14  # an address has four bits for its memory, and two values are taken
_PANEL_BYTES = (512, 1024, 2048, 4096, 8192, 16384)
_PANEL_STATE_BYTES = 16
_WORTHWHILE = 1.002  # RAM that gains less than this is left free
_STREAMED_FLASH = 0x10  # the top byte of the addresses that an RP2's stream reads


def usable_cores(placement: Placement, options: Options) -> int:
    cores = placement.request.board.cores
    return min(options.cores or cores.count, cores.count if cores.chip else 1)


def helpful_bytes(placement: Placement, options: Options) -> int:
    """What is worth keeping from the cache, on a board where that can go elsewhere."""
    hot = placement.request.board.hot_code_in_ram
    fast = Fast(usable_cores(placement, options), hot, hot, _PANEL_BYTES[-2], streams=True)
    return sum(_fixed_bytes(placement, fast).values())


def use_spare_ram(placement: Placement, options: Options) -> Placement:
    """With its estimate. If `--cores` or `--weights-in ram` asks for too much, it does not fit."""
    if placement.request.board.cpu.hosted:
        return placement
    return _Search(placement, options).run()


def _fixed_bytes(placement: Placement, fast: Fast) -> dict[str, int]:
    graph, request, plan = placement.graph, placement.request, placement.plan
    buffers = (1 + fast.streams) * fast.panel_bytes
    steps = hot_steps_bytes(plan.code_bytes, graph, request.kernels, request.addons)
    return {
        "second core's stack": core_stack_bytes(plan.stack_bytes) * (fast.cores > 1),
        "hot code": hot_code_bytes(graph, request.kernels) * fast.hot_code,
        "hot steps": steps * fast.hot_steps,
        "panels": buffers + _PANEL_STATE_BYTES * bool(buffers),
    }


def _slowness(region: Region) -> float:
    return region.timing.cycles_per_byte if region.timing else 0


def _best(tried: Iterable[Placement]) -> Placement:
    tried = list(tried)
    if not (fitting := [each for each in tried if each.plan.fits]):
        return min(tried, key=lambda each: each.plan.deficit_bytes)
    least = min(each.plan.estimated_cycles_per_token or 0 for each in fitting)
    near = [p for p in fitting if (p.plan.estimated_cycles_per_token or 0) <= least * _WORTHWHILE]
    return max(near, key=lambda p: (p.fast.cores, p.fast.hot_code, -p.plan.ram_bytes))


class _Search:
    def __init__(self, placement: Placement, options: Options) -> None:
        self.base, self.options, self.board = placement, options, placement.request.board
        self.flash = next(r for r in self.board.regions if r.name == placement.plan.weights_region)
        self.loads = loads_of(placement)
        constants = placement.graph.constants
        self.matrices = {name for name, constant in constants.items() if constant.is_matrix}
        self.tables = {name for name, constant in constants.items() if not constant.tensors}
        self.reads = Counter[str]()  # how often a token reads all of each, or looks values up in it
        for reading in (reading for load in self.loads for reading in load.readings):
            address = placement.addresses.get(reading.name)
            if address and address.arena is None:
                self.reads[reading.name] += not (reading.name in self.matrices and reading.lookups)
        self.sizes = {name: round_up(size_of(placement, name), ALIGNMENT) for name in self.reads}

    def run(self) -> Placement:
        most = usable_cores(self.base, self.options)
        best = self._with_cores(most)
        if most > 1 and not self.options.cores and best.plan.limited_by != speed.ARITHMETIC:
            best = _best([best, self._with_cores(1)])  # its stack may serve better as a panel
        return best if best.plan.fits or self.options.cores else self._with_cores(1)

    def _with_cores(self, cores: int) -> Placement:
        hot = [Fast(cores), Fast(cores, True), Fast(cores, True, True)]
        hot = hot if self.board.hot_code_in_ram else hot[:1]
        in_place = _best(self._with_prefill_panel(self._fill(fast)) for fast in hot)
        if not self._may_stream or not self._tiles_in_flash(in_place, self.base.graph.ops):
            return in_place

        def streaming(kinds: list[Fast], sizes: Iterable[int], *orders: bool) -> list[Placement]:
            filled = (
                self._fill(replace(fast, panel_bytes=size, streams=True), largest_first)
                for fast, size, largest_first in product(kinds, sizes, orders)
            )
            return [each for each in filled if each.plan.fits and panels_of(each)]

        first = _best([in_place, *streaming(hot, _PANEL_BYTES[1::2], True)])
        kind = Fast(cores, first.fast.hot_code, first.fast.hot_steps)
        return _best([first, *streaming([kind], _PANEL_BYTES, True, False)])

    @property
    def _may_stream(self) -> bool:
        """--cores 1 leaves the DMA alone too, so that the image runs in emulators of one core."""
        reachable = bool(self.board.cores.chip) and self.flash.origin >> 24 == _STREAMED_FLASH
        return reachable and self.options.cores != 1

    def _tiles_in_flash(self, placement: Placement, among: Iterable[ops.Op]) -> list[int]:
        return [
            placement.feeding.shapes.tiles[op.out][1]
            for op in among
            if isinstance(op, ops.Linear) and op.weight not in placement.fast.copies
        ]

    def _with_prefill_panel(self, filled: Placement) -> Placement:
        """Room for any tile that the kernels would otherwise read from flash for each token."""
        kernels, plan = filled.request.kernels, filled.plan
        cache = self.flash.timing.data_cache if self.flash.timing else None
        held = max(kernels.panel_bytes, cache.size_bytes // 4 if cache else 0)
        largest = max(self._tiles_in_flash(filled, filled.graph.body), default=0)
        if kernels.name == "portable" or max(plan.chunk, plan.score_rows) == 1 or largest <= held:
            return filled
        if not self.flash.timing and any(region.timing for region in self.board.regions):
            return filled  # the board file says that it has no wait states
        size = round_up(max(largest, _PANEL_BYTES[3]), ALIGNMENT)
        tried = (replace(filled.fast, panel_bytes=n) for n in (size, round_up(largest, ALIGNMENT)))
        return next((each for each in map(self._fill, tried) if each.plan.fits), filled)

    def _fill(self, fast: Fast, largest_first: bool = True) -> Placement:
        plan, everything = self.base.plan, self.options.weights_in == "ram"
        regions = Regions(self.board, {use.name: dict(use.contents) for use in plan.regions})
        ram = regions.of_kind("ram")
        regions.contents[ram[0].name].pop(HELD, None)
        fixed = _fixed_bytes(self.base, fast)
        for purpose, size in fixed.items():
            regions.add(ram[0], purpose, size)

        # A copy alone is not worth an image that the board's emulator can no longer run.
        lacking = set(self.board.qemu.lacks if self.board.qemu else ())
        usable = [r for r in ram if r.name not in lacking or regions.contents[r.name]]
        faster = ram if everything else [r for r in usable if _slowness(r) < _slowness(self.flash)]
        homes = sorted(faster, key=_slowness)[: _MEMORIES - len(plan.arenas)]
        sizes: dict[str, int] = {}
        copies = {}
        for name in self._wanted(largest_first) if homes else ():
            size, kind = self.sizes[name], "tables" if name in self.tables else "weights"
            home = regions.first_with_room(homes, size)
            if everything or regions.free(home) >= size:
                offset = sizes.setdefault(home.name, 0)
                copies[name] = Copy(list(sizes).index(home.name), offset)
                sizes[home.name] += size
                regions.add(home, f"copies of {kind}", size)
        memories = tuple(Arena(region, size) for region, size in sizes.items())
        taken = sum(fixed.values()) + sum(sizes.values())
        plan = replace(
            plan,
            regions=regions.uses(),
            ram_bytes=plan.ram_bytes + taken,
            hot_code_bytes=fixed["hot code"],
            cores=fast.cores,
            copies=memories,
            streams=fast.streams,
            fast_ram_bytes=taken - fixed["hot code"],
        )
        fast = replace(fast, copies=copies, memories=memories)
        return self._estimated(replace(self.base, plan=plan, fast=fast))

    def _wanted(self, largest_first: bool) -> list[str]:
        """Tables first, since a lookup jumps about. Then by how often a token reads each byte."""

        def order(name: str) -> tuple[bool, bool, int, int]:
            size = self.sizes[name] * (name in self.matrices) * (-1 if largest_first else 1)
            return name not in self.tables, name in self.matrices, -self.reads[name], size

        names = {
            "ram": list(self.reads),
            "auto": [name for name, count in self.reads.items() if count],
            "flash": [name for name in self.reads if name in self.tables],
        }
        return sorted(names[self.options.weights_in], key=order)

    def _estimated(self, placement: Placement) -> Placement:
        if not placement.plan.fits or not (found := speed.estimate(placement, self.loads)):
            return placement
        plan = replace(
            placement.plan,
            estimated_instructions_per_token=found.instructions,
            estimated_cycles_per_token=round(found.total),
            estimated_cycles={purpose: round(cycles) for purpose, cycles in found.cycles.items()},
            estimated_tokens_per_s=float(f"{self.board.clock_hz / found.total:.3g}"),
        )
        return replace(placement, plan=plan)
