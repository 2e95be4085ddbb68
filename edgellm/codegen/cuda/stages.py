"""Which steps of a pass with several rows need not wait for all of the step before them.

A block of threads takes one row through a stage's small ops, at its own pace. The plan reuses a
dead tensor's memory, so a fast block must not write where a slow one still reads another row.
"""

from collections import defaultdict

from edgellm.graph import ops
from edgellm.planner.programs import Program
from edgellm.planner.scratch import Buffer

_WIDE = ops.Linear | ops.Attention | ops.Indexer | ops.Delta  # each follows a stage of its own


def joining_steps(program: Program | None) -> set[str]:
    """Their names. It stays safe if a stage starts later or ends sooner."""
    if not program:
        return set()
    body, offsets = program.shapes.graph.body, program.scratch
    live: dict[int, set[Buffer]] = defaultdict(set)
    for buffer in offsets:
        for step in buffer.steps:
            live[step].add(buffer)
    strides = {
        op.out: program.shapes.row(op).stride for op in body if not isinstance(op, ops.Store)
    }

    joining: set[str] = set()
    used: set[Buffer] = set()  # what the stage so far may touch
    for index, op in enumerate(body):
        before = body[index - 1] if index else None
        born = {buffer for buffer in live[index] if buffer.first_step == index}
        if isinstance(op, _WIDE):
            if isinstance(op, ops.Linear) and isinstance(before, ops.Linear) and op.x == before.x:
                joining.add(op.out)
            used = {buffer for buffer in live[index] if buffer.last_step > index}
        elif isinstance(op, ops.ShortConv) or any(
            _clash(new, old, offsets, strides) for new in born for old in used
        ):
            used = set(live[index])  # a convolution reads the rows of other blocks
        else:
            joining.add(op.out)
            used |= born
    return joining


def _clash(new: Buffer, old: Buffer, offsets: dict[Buffer, int], strides: dict[str, int]) -> bool:
    """Whether a row of one may overlap another row of the other. A cache has no stride."""
    at, old_at = offsets[new], offsets[old]
    same_rows = at == old_at and strides.get(new.name, -1) == strides.get(old.name)
    return at < old_at + old.size_bytes and old_at < at + new.size_bytes and not same_rows
