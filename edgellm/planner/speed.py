"""Estimates a Cortex-M's decoding speed from shapes. docs/performance.md describes the method."""

from dataclasses import dataclass

from edgellm.graph import Graph, ops
from edgellm.graph.constants import group_count
from edgellm.graph.numerics import round_up
from edgellm.targets.boards import Board

POSITIONS = 128  # as `edgellm bench` decodes


@dataclass(frozen=True)
class _Costs:
    """In instructions: counted in the inner loops, and otherwise fitted to `bench --profile`."""

    group: dict[str, float]  # for a group of a matrix's row, by its format
    row: float
    entry: float  # for each entry of a key or value that a head reads
    key: float  # for each key that a head reads
    head: float
    value: float  # for each value that any other op writes, and each logit
    step: float


_COSTS = {
    "armv6m": _Costs({"int4": 65.1, "int8": 113}, 10, 3.6, 42, 600, 25, 170),
    "armv7m": _Costs({"int4": 35.9, "int8": 68}, 4.1, 2.25, 31, 350, 13, 100),
    "dsp": _Costs({"int4": 33.8, "int8": 36.5}, 2.8, 1.05, 28, 330, 10.6, 100),
    "helium": _Costs({"int4": 6.8, "int8": 5.3}, 1.4, 0.3, 9.5, 300, 3.6, 120),
}
# Of the int4 loop, which is most of the work, with no wait states.
_CYCLES_PER_INSTRUCTION = {
    "cortex-m0plus": 1.2,
    "cortex-m3": 1.8,
    "cortex-m4": 1.4,
    "cortex-m7": 1.0,
    "cortex-m33": 1.4,
    "cortex-m55": 2.0,
}


def instructions_per_token(graph: Graph, kernels: str, context: int) -> int | None:
    """The mean over the first positions, or None where nothing has been counted."""
    costs = _COSTS.get(kernels)
    if costs is None or not graph.causal:
        return None
    start = len(graph.prefix)
    lengths = range(start + 1, min(start + POSITIONS, context) + 1)
    return round(sum(costs.step + _op_cost(graph, op, costs, lengths) for op in graph.ops))


def tokens_per_s(instructions: int | None, board: Board) -> float | None:
    """To two figures."""
    cycles = _CYCLES_PER_INSTRUCTION.get(board.cpu.name)
    if instructions is None or cycles is None:
        return None
    return float(f"{board.clock_hz / (instructions * cycles):.2g}")


def _op_cost(graph: Graph, op: ops.Op, costs: _Costs, lengths: range) -> float:
    if isinstance(op, ops.Linear):
        constant = graph.constants[op.weight]
        rows, columns = constant.shape
        group = costs.group[constant.encoding]
        logit = costs.value * isinstance(op, ops.Head)
        return rows * (group_count(columns) * group + costs.row + logit)
    if isinstance(op, ops.CacheReader):
        keys = sum(min(length, op.window or length) for length in lengths) / len(lengths)
        entries = round_up(op.dim, 8) + (op.v_dim if isinstance(op, ops.Attention) else 0)
        return op.n_heads * (costs.head + keys * (costs.key + entries * costs.entry))
    return op.width * costs.value
