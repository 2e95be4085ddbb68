"""Runs an encoder's graph on one sentence, exactly or in float."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from edgellm.graph import Graph
from edgellm.graph.numerics import Block, Floats, Ints
from edgellm.graph.ops import Rows
from edgellm.simulator.exact import ExactPass
from edgellm.simulator.interpreter import Observer, Pass
from edgellm.simulator.matrix_engine import Engine
from edgellm.simulator.reference import FloatPass


@dataclass(frozen=True)
class Encoded:
    choices: Ints  # fixed-point logits
    tags: Block | None  # a row for each word


def encode_exactly(
    graph: Graph, features: Ints, engine: Engine, observer: Observer | None = None
) -> Encoded:
    """`features` is [words, features]."""
    choices, tags = _run(ExactPass(graph, _rows(features), {}, engine), observer)
    return Encoded(choices[0], tags)


class FloatEncoder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self._real = graph, cache(lambda name: graph.reals[name]())

    def encode(self, features: Ints) -> tuple[Floats, Floats | None]:
        """The choices, and a row of tags for each word."""
        choices, tags = _run(FloatPass(self.graph, _rows(features[None]), {}, self._real), None)
        return choices[0, 0], None if tags is None else tags[0]


def _rows(features: Ints) -> Rows:
    """All the words are one part under the set mask, so each reads every other."""
    return Rows(features[..., 0], 0, np.zeros(features.shape[-2], np.int64), features)


def _run(work: Pass, observer: Observer | None) -> tuple[Any, Any]:
    choices, tags = work.run(0, len(work.graph.ops), observer), work.graph.tags
    return choices, work.output(tags.out) if tags else None
