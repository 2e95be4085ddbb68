"""The scratch and state that each program needs: feeding with its head, and packed scoring."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgellm.graph.ops import Attention, Delta, Linear
from edgellm.planner.scratch import Buffer, place
from edgellm.planner.shapes import WORD, Shapes

# The engine checks at compile time that its structures fit these.
JOB_BYTES = 256
REDUCTION_BYTES = 864

LOGITS, REDUCTION = "head/logits", "head/reduction"


def work_of(name: str) -> str:
    return f"{name}/work"


def kept_of(name: str) -> str:
    return f"{name}/kept"


@dataclass(frozen=True)
class Program:
    shapes: Shapes
    segment_tiles: int  # how much of the head runs at once
    scratch: dict[Buffer, int]  # offsets in the scratch arena
    state: dict[str, int]  # sizes
    prefix: dict[str, int]  # sizes of what the prefix keeps with the weights

    @property
    def scratch_bytes(self) -> int:
        return max(offset + buffer.size_bytes for buffer, offset in self.scratch.items())


def lay_out(shapes: Shapes, segment_rows: int) -> Program:
    graph = shapes.graph
    *steps, head = graph.head
    assert isinstance(head, Linear)
    matrix = graph.constants[head.weight]
    tiling = shapes.kernels.matrices[matrix.encoding].layout
    tiles = min(tiling.tiles(matrix), max(segment_rows // tiling.rows, 1))
    # The head's buffers come first, so that they are at the same offsets in both programs.
    sizes = {
        REDUCTION: REDUCTION_BYTES,
        **{op.out: shapes.row(op).stride * WORD for op in steps},
        LOGITS: tiles * tiling.rows * WORD,
    }
    leading = [Buffer(name, size, len(graph.body), len(graph.body)) for name, size in sizes.items()]
    scratch = place(leading, _body_buffers(shapes), JOB_BYTES)
    if graph.is_encoder:  # only the pooled row outlasts a pass
        pooled = graph.state[0]
        return Program(shapes, tiles, scratch, {pooled.name: shapes.state_bytes(pooled)}, {})
    return Program(shapes, tiles, scratch, *(({}, {}) if shapes.scoring else _state(shapes)))


def _body_buffers(shapes: Shapes) -> Iterator[Buffer]:
    graph = shapes.graph
    for index, op in enumerate(graph.body):
        last = graph.last_reads[op.out]
        if rings := [state for state in op.state if state.kind == "ring"]:  # they are its result
            for ring in rings if shapes.scoring else ():
                yield Buffer(ring.name, shapes.state_bytes(ring), index, last)
        elif op is not graph.hidden or not shapes.keeps_one_row:
            yield Buffer(op.out, shapes.rows * shapes.row(op).stride * WORD, index, last)
        if isinstance(op, Attention):
            units, rows = shapes.attention_units(op)
            work_bytes = units * rows * shapes.head_work(op).stride * WORD
            yield Buffer(work_of(op.out), work_bytes, index, index)
        if isinstance(op, Delta):
            work_bytes = op.n_heads * shapes.delta_work(op).stride * WORD
            yield Buffer(work_of(op.out), work_bytes, index, index)
            if shapes.scoring:  # as the packed state leaves it, and within a question
                yield Buffer(op.memory, 2 * shapes.state_bytes(*op.state), index, index)


def _state(shapes: Shapes) -> tuple[dict[str, int], dict[str, int]]:
    """What stays in RAM between jobs, and what a prefix leaves of it in the weights."""
    graph = shapes.graph
    rings, kept, rows = {}, {}, {}
    for state in graph.state:
        if state.kind == "fixed":
            rows[state.name] = shapes.state_bytes(state)
        else:
            rings[state.name] = shapes.state_bytes(state)
            if (cache := shapes.cache(state)).n_keep:
                kept[kept_of(state.name)] = cache.kept_bytes
    if graph.prefix:
        return rings | rows, kept | {kept_of(name): size for name, size in rows.items()}
    return rings | kept | rows, {}
