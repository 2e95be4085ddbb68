"""What each step of a token does and reads, wherever its data is placed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

from edgellm.graph import ops
from edgellm.graph.numerics import KEY_BLOCK
from edgellm.planner.costs import cost, keys_read, prices, work_of
from edgellm.planner.placement import Placement, stored_bytes
from edgellm.planner.programs import kept_of
from edgellm.planner.sharing import parts_of

# Of the code that a step runs: its assembly and its C. Read from linked images and profiles.
_CODE_BYTES = {ops.CacheReader: (1100, 1500), ops.Linear: (560, 400), ops.Quantize: (560, 420)}
_OTHER_CODE_BYTES = (260, 400)
# Of a small op's work, what each core repeats to find the row's exponent.
_REPEATED = {ops.Quantize: 0.35, ops.Gate: 0.15}


class Reading(NamedTuple):
    name: str  # of a constant or of state
    size_bytes: float
    runs: float = 1  # each starts somewhere else
    lookups: float = 0  # if not 0, only so many entries are read, in any order


@dataclass(frozen=True)
class Load:
    """One step's, for each token."""

    op: ops.Op
    instructions: float
    cycles: float  # on one core with no wait states
    alone: float  # of those, what a second core cannot take
    units: int
    bulk: str | None  # the matrix or the cache that it reads
    readings: tuple[Reading, ...]
    code_bytes: tuple[int, int]
    code_rounds: float


def rows_of(placement: Placement) -> int:
    """The tokens that share each read of a weight. A model that only scores takes a whole pass."""
    return 1 if placement.graph.causal else placement.plan.score_rows or placement.plan.context


def loads_of(placement: Placement) -> list[Load]:
    core = placement.request.board.cpu.stand_in
    counted = prices(core, "instructions"), prices(core, "cycles")
    return [_load(placement, op, *counted) for op in placement.graph.ops]


def size_of(placement: Placement, name: str) -> int:
    if name in placement.feeding.prefix:
        return placement.feeding.prefix[name]
    return stored_bytes(placement.graph.constants[name], placement.request.kernels)


def _load(
    placement: Placement, op: ops.Op, instructions: Mapping[str, float], cycles: Mapping[str, float]
) -> Load:
    shapes, rows = placement.feeding.shapes, rows_of(placement)
    work = work_of(placement.request.board, shapes, op)
    if any(op is last for last in placement.graph.head):  # once a pass
        work = {name: amount / rows for name, amount in work.items()}
    whole = cost(work, cycles)
    alone = cost({name: n for name, n in work.items() if name.endswith("step")}, cycles)
    units, bulk = rows if rows > 1 else parts_of(op), None
    if isinstance(op, ops.Linear):
        units, bulk = shapes.tiles[op.out][0], op.weight
    elif isinstance(op, ops.Attention):
        units, bulk = op.n_heads, op.keys.tensor
    elif rows == 1:
        alone += _REPEATED.get(type(op), 0) * (whole - alone)
    code = next((n for kind, n in _CODE_BYTES.items() if isinstance(op, kind)), _OTHER_CODE_BYTES)
    rounds = max(work.get("attention.block", 0) / 2, 1)  # that loop is about half of the code
    readings = (*_constants(placement, op), *_caches(placement, op))
    return Load(op, cost(work, instructions), whole, alone, units, bulk, readings, code, rounds)


def _constants(placement: Placement, op: ops.Op) -> Iterator[Reading]:
    graph, lookups = placement.graph, dict[str, float]()
    values = (getattr(op, field.name) for field in fields(op) if field.name != "out")
    for name in (value.tensor if isinstance(value, ops.View) else value for value in values):
        if isinstance(name, str) and name in graph.constants:
            by_row = graph.constants[name].is_matrix and not isinstance(op, ops.Linear)
            lookups[name] = op.width * getattr(op, "features", 1) / 8 * by_row
    match op:
        case ops.Attention():
            lengths = keys_read(placement.feeding.shapes, op)
            lookups["table.exp2"] = op.n_heads * sum(lengths) / len(lengths)
            lookups |= {kept_of(view.tensor): 0 for view in (op.keys, op.values) if graph.prefix}
        case ops.Gate() if op.lut:
            lookups[f"table.{op.lut}"] = op.x.width
        case ops.Rope():
            lookups["table.sine"] = 2 * op.pairs
        case ops.Norm():
            lookups["table.rsqrt"] = op.n_heads
    for name, count in lookups.items():
        if name in graph.constants or name in placement.feeding.prefix:
            yield Reading(name, size_of(placement, name), lookups=count)


def _caches(placement: Placement, op: ops.Op) -> Iterator[Reading]:
    if not isinstance(op, ops.CacheReader):
        return
    graph, shapes = placement.graph, placement.feeding.shapes
    lengths = keys_read(shapes, op)
    keys = max(sum(lengths) / len(lengths) - len(graph.prefix), 0)
    for view in dict.fromkeys((op.keys, op.values) if isinstance(op, ops.Attention) else [op.keys]):
        cache = shapes.cache(*graph.producers[view.tensor].state)
        size = cache.n_heads * keys * cache.layout.block_bytes / KEY_BLOCK
        lanes = -(-op.dim // cache.layout.lane_dims)
        # The block that is being filled is read, written and written back a lane at a time.
        yield Reading(view.tensor, size, cache.n_heads * (keys / 16 + 3 * lanes + 3))
