"""What the float run and the simulator share: stepping through a graph by tensor name."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import Ints
from edgellm.graph.ops import Op, Rows

Observer = Callable[[Op, Any], None]
Mask = Literal["causal", "set"]


class Pass:
    """One set of rows on its way through a graph. It never sees the memory plan."""

    def __init__(self, graph: Graph, rows: Rows, state: dict[str, Any]) -> None:
        if graph.longest and rows.end > graph.longest:
            raise InputError(
                f"The model's {graph.limiter} covers {graph.longest} tokens, not {rows.end}. "
                "Use fewer."
            )
        self.graph, self.rows, self.state = graph, rows, state
        self.tensors: dict[str, Any] = {}

    def output(self, name: str) -> Any:
        return self.tensors[name]

    def execute(self, op: Op) -> Any:
        raise NotImplementedError

    def run(self, first: int, end: int, observer: Observer | None = None) -> Any:
        """Runs the ops with those indices, drops what is dead, and gives the last result."""
        result = None
        for index, op in enumerate(self.graph.ops[first:end], first):
            result = self.tensors[op.out] = self.execute(op)
            if observer:
                observer(op, result)
            for name in op.inputs():
                if self.graph.last_reads.get(name) == index:
                    self.tensors.pop(name, None)
        return result


def packed_passes(
    graph: Graph, parts: Sequence[Sequence[int] | NDArray[np.integer]], mask: Mask
) -> list[tuple[Rows, slice]]:
    """The passes that define packed scoring of a state and questions, and the rows kept of each.

    The causal variant is, by definition, a separate run for each question.
    """
    graph.require_tokens()
    if mask not in ("causal", "set"):
        raise InputError(f"There is no mask called {mask!r}. Use 'causal' or 'set'.")
    if mask == "causal" and not graph.causal:
        raise InputError("This model's attention is not causal. Use the set mask.")
    ids: list[Ints] = [graph.check_tokens(p) if len(p) else np.zeros(0, np.int64) for p in parts]
    tokens = graph.check_tokens(np.concatenate(ids) if ids else [])
    if mask == "set":
        return [
            (Rows(tokens, 0, np.repeat(np.arange(len(ids)), [len(p) for p in ids])), slice(None))
        ]
    state, questions = ids[0], [question for question in ids[1:] if len(question)]
    return [
        (Rows(np.concatenate([state, question]), 0), slice(len(state) if number else 0, None))
        for number, question in enumerate(questions or [state[:0]])
    ]
