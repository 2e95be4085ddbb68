"""What each step costs one core with no wait states, from its shapes.

An op's cost is a weighted sum of its amounts of work. `python -m tools.timing.fit` finds the
weights in costs.json, from the cycle model's profiles of random models.
"""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from edgellm.graph import Graph, ops
from edgellm.graph.numerics import GROUP, KEY_BLOCK, round_up
from edgellm.planner.bounds import has_room_for_long_loops, is_narrow, shares_values
from edgellm.planner.shapes import Shapes
from edgellm.targets.boards import Board

POSITIONS = 128  # as `edgellm bench` decodes
TABLE = Path(__file__).with_name("costs.json")
_STATE_PASSES = 2  # over an op's fixed state, for each token

Unit = Literal["instructions", "cycles"]
Work = dict[str, float]


@cache
def _table() -> dict[str, dict[Unit, Work]]:
    return json.loads(TABLE.read_text(encoding="utf-8"))


def prices(core: str | None, unit: Unit) -> Mapping[str, float]:
    """Empty for a core that nothing has been counted on."""
    return _table().get(core or "", {}).get(unit, {})


def cost(work: Work, price: Mapping[str, float]) -> float:
    return sum(amount * price.get(name, 0) for name, amount in work.items())


def keys_read(shapes: Shapes, op: ops.CacheReader) -> list[int]:
    """By one query, at each position that the estimate covers."""
    start = len(shapes.graph.prefix)
    lengths = range(start + 1, min(start + POSITIONS, shapes.context) + 1)
    if not shapes.graph.causal:
        return [min(shapes.context, 2 * op.window if op.window else shapes.context)]
    return [min(length, op.window or length) for length in lengths]


def work_of(board: Board, shapes: Shapes, op: ops.Op) -> Work:
    """For one token. Names that end in `step` are the part that two cores cannot share."""
    graph = shapes.graph
    match op:
        case ops.Linear():
            return _matrix_work(board, shapes, op)
        case ops.CacheReader():
            return _attention_work(shapes, op)
        case ops.Quantize():
            groups = op.blocks * op.groups
            prepared: Work = {f"prepare.{encoding}": groups for encoding in shapes.prepared(op)}
            return {"quantize.step": 1, "quantize.group": groups, "quantize": op.width} | prepared
        case ops.Store():
            return {
                "store.step": 1,
                f"store.{op.type}.head": op.n_heads,
                f"store.{op.type}": op.width,
            }
        case ops.Rope():
            return {"rope.step": 1, "rope.pair": op.pairs, "rope": op.width}
        case ops.Norm():
            return {"norm.step": op.n_heads, "norm": op.width * (1 + op.center)}
        case ops.Gate() if op.form == "times_lut" and op.other and op.repeat == 1:
            return {"gate.step": 1, "gate": op.width}
        case ops.Gate():
            return {"gate.step": 1, "any_gate": op.width}
        case ops.Delta():  # not fitted: an entry of its state costs about two taps of a convolution
            return {"add.step": 1, "other": 2 * op.width * op.key_dim}
        case ops.Add():
            return {"add.step": 1, "add": op.width}
    if _looks_up_rows(graph, op):
        return {"embed.step": 1, "embed": op.width * getattr(op, "features", 1)}
    kept = sum(math.prod(state.shape) for state in op.state if state.kind == "fixed")
    return {"add.step": 1, "other": max(op.width * getattr(op, "taps", 1), _STATE_PASSES * kept)}


def _looks_up_rows(graph: Graph, op: ops.Op) -> bool:
    weight = graph.constants.get(getattr(op, "weight", ""))
    return weight is not None and weight.is_matrix


def _matrix_work(board: Board, shapes: Shapes, op: ops.Linear) -> Work:
    constant, x = shapes.graph.constants[op.weight], shapes.graph.producers[op.x.tensor]
    assert isinstance(x, ops.Quantize)
    layout, kind = shapes.kernels.matrices[constant.encoding].layout, constant.encoding
    rows = layout.tiles(constant) * op.blocks * layout.rows
    half = -x.columns % GROUP >= GROUP // 2
    work: Work = {
        "linear.step": op.blocks * (1 + bool(op.width // op.blocks % layout.rows)),
        f"{kind}.row": rows,
        f"{kind}.group": rows * (x.groups - half),
        f"{kind}.half_group": rows * half,
    }
    own_loop = kind == "int4" and shapes.kernels.narrow_bytes and has_room_for_long_loops(board)
    if own_loop and is_narrow(shapes.graph, op):
        work = {"linear.step": work["linear.step"], "int4.narrow_row": rows}
    return work | ({"head.step": 1, "logit": rows} if isinstance(op, ops.Head) else {})


def _attention_work(shapes: Shapes, op: ops.CacheReader) -> Work:
    store, lengths = shapes.graph.producers[op.keys.tensor], keys_read(shapes, op)
    assert isinstance(store, ops.Store)
    keys = sum(round_up(length, 4) for length in lengths) / len(lengths)
    blocks = sum(-(-length // KEY_BLOCK) for length in lengths) / len(lengths)
    dims = round_up(op.dim, 8) + (op.v_dim if isinstance(op, ops.Attention) else 0)
    pairs = shapes.kernels.pair_bytes and store.type == "int8" and shares_values(shapes.graph, op)
    return {
        "attention.step": 1,
        "attention.head": op.n_heads,
        "attention.head.dim": op.n_heads * dims,
        "attention.block": op.n_heads * blocks,
        f"attention.{store.type}.block.dim": op.n_heads * blocks * dims,
        "attention.key": op.n_heads * keys,
        "attention.shared_key": store.n_heads * keys,
        f"attention.{'paired' if pairs else store.type}.entry": op.n_heads * keys * dims,
    }
