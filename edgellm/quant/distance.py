"""Scores a few short texts in float and exactly, with one float matrix in memory at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgellm.graph import Graph
from edgellm.graph.numerics import LOGIT_BITS, Floats
from edgellm.quant.evaluation import compare, simulated_logits
from edgellm.quant.gradients import whole_rows
from edgellm.simulator import Simulator
from edgellm.simulator.pooling import pool_float
from edgellm.simulator.reference import FloatPass


@dataclass(frozen=True)
class Text:
    tokens: list[int]
    first_scored: int = 0  # the row that predicts the first scored token


def float_results(reference: Graph, texts: Sequence[Text]) -> list[Floats]:
    """The scored logits of each text, or its embedding. The texts share each read of a tensor."""
    real = lru_cache(maxsize=4)(lambda name: reference.reals[name]())
    passes = [
        FloatPass(reference, whole_rows(reference, np.array([text.tokens])), {}, real)
        for text in texts
    ]
    results: list[Floats] = []
    for index, op in enumerate(reference.body if reference.pooling else reference.ops):
        results = [work.run(index, index + 1)[0] for work in passes]
        for work, text in zip(passes, texts, strict=True):
            work.state.clear()  # no later rows will read the caches
            if op is reference.hidden:
                work.tensors[op.out] = work.tensors[op.out][:, text.first_scored :]
    if pooling := reference.pooling:
        return [pool_float(rows, pooling) for rows in results]
    return results


def exact_logits(graph: Graph, text: Text) -> Floats:
    """[scored rows, tokens]"""
    simulator = Simulator(graph, len(text.tokens))
    exact = simulated_logits(simulator, np.array(text.tokens), text.first_scored)
    return np.ldexp(exact[:, : graph.n_tokens].astype(np.float32), -LOGIT_BITS)


def scores(graph: Graph, text: Text, wanted: Floats) -> Floats:
    """[2, scored rows]: the KL from the float logits, and whether the top tokens agree."""
    unused = np.zeros(len(wanted), np.int64)
    return compare(exact_logits(graph, text), wanted[:, : graph.n_tokens], unused)[:2]
