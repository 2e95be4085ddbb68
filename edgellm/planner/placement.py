"""Gives every byte an address in a board's regions, for one context and chunk size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgellm.bundle.blob import HEADER
from edgellm.bundle.export import RELEASE_ADDON
from edgellm.bundle.memory_plan import Arena, Plan, RegionUse
from edgellm.graph import Graph
from edgellm.graph.constants import STORED_AS, Constant, weight_bytes
from edgellm.graph.numerics import round_up
from edgellm.planner.addons import Addon
from edgellm.planner.bounds import code_bytes, stack_bytes
from edgellm.planner.programs import JOB_BYTES, Program, lay_out
from edgellm.planner.shapes import ALIGNMENT, WORD, Shapes
from edgellm.planner.snapshots import Snapshots, plan_snapshots
from edgellm.targets import protocol
from edgellm.targets.boards import Board, Region
from edgellm.targets.kernels.kernel_set import KernelSet

ADDRESS_SPACE = 2**32 - ALIGNMENT  # the weights and each arena are addressed with 32 bits
MAX_STATE_ARENAS = 12  # an address has four bits for its memory
HELD = "held"

_SEGMENT_ROWS, _HOSTED_SEGMENT_ROWS = 128, 16384


class Address(NamedTuple):
    arena: int | None  # None is the weights
    offset: int


@dataclass(frozen=True)
class Request:
    """Everything that a placement depends on, but for the context and the chunk."""

    board: Board
    kernels: KernelSet
    addons: Sequence[Addon]
    score_rows: int
    reserve_ram_bytes: int
    reserve_flash_bytes: int
    fast_library: bool = False
    held_bytes: int = 0  # of the first RAM region, which the arenas leave to spare.py


class Copy(NamedTuple):
    memory: int
    offset: int


@dataclass(frozen=True)
class Fast:
    """What the library does under EDGELLM_FAST, as the generated firmware always has it."""

    cores: int = 1
    hot_code: bool = False  # the routines in assembly are in RAM
    hot_steps: bool = False  # the C that every token runs is in RAM, with the step table
    panel_bytes: int = 0
    streams: bool = False  # panels come by DMA, and not by a copy for prefill
    copies: Mapping[str, Copy] = field(default_factory=dict)  # of constants
    memories: tuple[Arena, ...] = ()  # which hold those


@dataclass(frozen=True)
class Placement:
    """A plan with its addresses."""

    graph: Graph
    request: Request
    plan: Plan
    feeding: Program
    scoring: Program | None
    addresses: dict[str, Address]  # of constants, add-ons' data, the prefix and state
    blob_bytes: int
    fast: Fast = Fast()

    @property
    def snapshots(self) -> Snapshots | None:
        return plan_snapshots(self.feeding, self.request.addons)


def state_of(addon: Addon) -> str:
    return f"{addon.name}/state"


def stored_bytes(constant: Constant, kernels: KernelSet) -> int:
    if constant.is_matrix:
        return kernels.matrices[constant.encoding].layout.size_bytes(constant)
    return constant.stored_count * np.dtype(STORED_AS[constant.encoding]).itemsize


class Regions:
    """What has been put in each region so far. A region may be overfilled, to measure a deficit."""

    def __init__(self, board: Board, contents: dict[str, dict[str, int]] | None = None) -> None:
        self.board = board
        self.contents = {r.name: dict((contents or {}).get(r.name, {})) for r in board.regions}

    def of_kind(self, kind: str) -> list[Region]:
        return [region for region in self.board.regions if region.kind == kind]

    def free(self, region: Region) -> int:
        return region.size_bytes - sum(self.contents[region.name].values())

    def add(self, region: Region, purpose: str, size: int) -> None:
        if size:
            own = self.contents[region.name]
            own[purpose] = own.get(purpose, 0) + size

    def first_with_room(self, regions: list[Region], size: int) -> Region:
        return next((r for r in regions if self.free(r) >= size), max(regions, key=self.free))

    def uses(self) -> tuple[RegionUse, ...]:
        return tuple(
            RegionUse(r.name, r.kind, r.size_bytes, self.contents[r.name])
            for r in self.board.regions
        )


def place_all(graph: Graph, request: Request, context: int, chunk: int) -> Placement:
    board, kernels, addons = request.board, request.kernels, request.addons
    segment = _HOSTED_SEGMENT_ROWS if board.cpu.hosted else _SEGMENT_ROWS
    feeding = lay_out(Shapes(graph, kernels, chunk, context, graph.is_encoder), segment)
    scoring = None
    if rows := request.score_rows:
        scoring = lay_out(Shapes(graph, kernels, rows, rows, scoring=True), segment)
    addresses, blob = _place_blob(graph, request, feeding)
    code = code_bytes(graph, kernels, addons, scoring is not None, context, board.cores.count)
    scatters = scoring is not None or bool(graph.prefix) or graph.is_encoder
    stack = stack_bytes(board.cpu, kernels, addons, scatters)

    regions = Regions(board)
    ram = regions.of_kind("ram")
    flash = regions.of_kind("flash") or ram  # a hosted board maps the weights into its RAM
    regions.add(flash[0], "application", request.reserve_flash_bytes)
    regions.add(flash[0], "firmware code", board.firmware_flash_bytes)
    regions.add(flash[0], "library code", code)
    weights_region = regions.first_with_room(flash, sum(blob.values()))
    weights_offset = None
    if any(addon.name == RELEASE_ADDON for addon in addons):  # they must erase without the code
        before = (board.firmware_flash_bytes + code) * (weights_region is flash[0])
        weights_offset = weights_region.sector_from(before)
        regions.add(weights_region, "gap to a sector", (weights_offset or before) - before)
    for purpose, size in blob.items():
        regions.add(weights_region, purpose, size)
    snapshots = plan_snapshots(feeding, addons)
    fixed_ram = {
        "stack": round_up(stack + board.firmware_stack_bytes, ALIGNMENT),
        "firmware variables": round_up(_firmware_ram_bytes(graph, request, context), ALIGNMENT),
        "snapshots": snapshots.count * snapshots.size_bytes if snapshots else 0,
    }
    for purpose, size in ({"application": request.reserve_ram_bytes} | fixed_ram).items():
        regions.add(ram[0], purpose, size)
    regions.add(ram[0], HELD, request.held_bytes)

    scratch = max(
        feeding.scratch_bytes,
        scoring.scratch_bytes if scoring else 0,
        *(JOB_BYTES + round_up(addon.scratch_bytes, ALIGNMENT) for addon in addons),
    )
    state = feeding.state | {state_of(a): n for a in addons if (n := a.state_size(context))}
    placements = []
    for scratch_region in ram:  # the fastest that leaves room for the state
        trial = Regions(board, regions.contents)
        trial.add(scratch_region, "scratch", scratch)
        state_arenas, state_addresses = _place_state(state, trial)
        arenas = (Arena(scratch_region.name, scratch), *state_arenas)
        plan = Plan(
            context=context,
            max_context=context,
            chunk=chunk,
            score_rows=request.score_rows,
            kernels=kernels.name,
            arenas=arenas,
            regions=trial.uses(),
            weights_region=weights_region.name,
            weights_offset=weights_offset,
            weight_bytes=weight_bytes(graph.constants),
            flash_bytes=board.firmware_flash_bytes + code + sum(blob.values()),
            ram_bytes=sum(arena.size_bytes for arena in arenas) + sum(fixed_ram.values()),
            code_bytes=code,
            stack_bytes=stack,
            snapshots=snapshots.count if snapshots else 0,
        )
        placements.append((plan, state_addresses))
    plan, state_addresses = min(placements, key=lambda pair: pair[0].deficit_bytes)
    return Placement(
        graph, request, plan, feeding, scoring, addresses | state_addresses, sum(blob.values())
    )


def _place_blob(
    graph: Graph, request: Request, feeding: Program
) -> tuple[dict[str, Address], dict[str, int]]:
    """Addresses in order of first use, so that flash is read forwards; and sizes by purpose."""
    pieces = [
        (name, "weights" if constant.tensors else "tables", stored_bytes(constant, request.kernels))
        for name, constant in graph.constants.items()
    ]
    pieces += [(name, "prefix", size) for name, size in feeding.prefix.items()]
    pieces += [(addon.name, addon.name, len(addon.data)) for addon in request.addons]
    addresses, totals = {}, {"weights": HEADER.size}
    for name, purpose, size in pieces:
        addresses[name] = Address(None, sum(totals.values()))
        totals[purpose] = totals.get(purpose, 0) + round_up(size, ALIGNMENT)
    return addresses, totals


def _place_state(state: dict[str, int], regions: Regions) -> tuple[list[Arena], dict[str, Address]]:
    """Each buffer goes whole in the fastest region with room, the largest first."""
    arenas: list[Arena] = []
    addresses = {}
    open_arenas: dict[str, int] = {}
    for name, size in sorted(state.items(), key=lambda item: -item[1]):
        size = round_up(size, ALIGNMENT)
        region = regions.first_with_room(regions.of_kind("ram")[:MAX_STATE_ARENAS], size)
        regions.add(region, "cache and state", size)
        index = open_arenas.get(region.name)
        if index is None or arenas[index].size_bytes + size > ADDRESS_SPACE:
            index = open_arenas[region.name] = len(arenas)
            arenas.append(Arena(region.name, 0))
        addresses[name] = Address(index + 1, arenas[index].size_bytes)
        arenas[index] = replace(arenas[index], size_bytes=arenas[index].size_bytes + size)
    return arenas, addresses


def _firmware_ram_bytes(graph: Graph, request: Request, context: int) -> int:
    """The server's buffer grows to hold a word per step, a packed input or a hidden row."""
    base, rows = request.board.firmware_ram_bytes, request.score_rows
    words = 1 + max(len(graph.ops), *((2 + 2 * rows, 3 + graph.hidden.width) if rows else (0,)))
    if graph.is_encoder:
        words = protocol.sentence_words(context, len(graph.ops))
    addons = sum(addon.firmware_ram_bytes for addon in request.addons)
    return base + addons + WORD * max(words - protocol.base_buffer_words(base), 0)
