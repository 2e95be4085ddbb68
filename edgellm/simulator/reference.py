"""Runs a graph in float32: the model that the checkpoint describes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph import Graph
from edgellm.graph.numerics import Floats
from edgellm.graph.ops import Op, Rows, View
from edgellm.simulator.interpreter import Mask, Observer, Pass, packed_passes


class FloatPass(Pass):
    """`rows.tokens` is [batch, rows]. `real` loads a constant by name."""

    def __init__(self, graph: Graph, rows: Rows, state: dict[str, Any], real: Any) -> None:
        super().__init__(graph, rows, state)
        self.real = real

    def read(self, view: View) -> Floats:
        tensor = (
            self.tensors[view.tensor] if view.tensor in self.tensors else self.real(view.tensor)
        )
        return tensor[..., view.start : view.start + view.width]

    def execute(self, op: Op) -> Any:
        return op.run_float(self)


class FloatRun:
    """A sequence, or a batch of sequences of equal length, fed a few tokens at a time."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.real = cache(lambda name: graph.reals[name]())
        self.reset()

    def reset(self) -> None:
        self.position = 0
        self.state: dict[str, Any] = {}

    def feed(
        self, tokens: Sequence[int] | NDArray[np.integer], observer: Observer | None = None
    ) -> Floats:
        """Logits [..., tokens, vocabulary] for tokens [tokens] or [batch, tokens].

        Attention reads only backwards here, even in a model that is not causal. That is how such
        a model writes its samples; `score` gives its real outputs.
        """
        ids = self.graph.check_tokens(tokens)
        rows = Rows(np.atleast_2d(ids), self.position)
        work = FloatPass(self.graph, rows, self.state, self.real)
        logits = work.run(0, len(self.graph.ops), observer)
        self.position = rows.end
        return logits if ids.ndim == 2 else logits[0]

    def score(self, parts: Sequence[Sequence[int]], mask: Mask) -> tuple[Floats, Floats]:
        """The final-normed hidden rows and the logits of a packed state and questions."""
        hidden, logits, split = [], [], len(self.graph.body)
        for rows, kept in packed_passes(self.graph, parts, mask):
            work = FloatPass(self.graph, replace(rows, tokens=rows.tokens[None]), {}, self.real)
            hidden.append(work.run(0, split)[0, kept])
            logits.append(work.run(split, len(self.graph.ops))[0, kept])
        return np.concatenate(hidden), np.concatenate(logits)

    def hidden_rows(self, tokens: Sequence[int]) -> Floats:
        """Those of `score` for one part under the set mask, without running the head."""
        ((rows, _),) = packed_passes(self.graph, [tokens], "set")
        work = FloatPass(self.graph, replace(rows, tokens=rows.tokens[None]), {}, self.real)
        return work.run(0, len(self.graph.body))[0]
