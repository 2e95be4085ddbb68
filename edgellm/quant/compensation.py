"""Error compensation: refits a matrix, to undo the errors of those rounded before it.

Least squares moves the matrix so that, from the rounded model's input, it gives the float model's
output. A matrix that writes to the residual stream aims at the float model's stream.
"""

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.numerics import Floats
from edgellm.graph.ops import View
from edgellm.quant.grid import reciprocal

_RIDGE = 0.3  # as a share of the median eigenvalue of the input's correlations
_NEIGHBOURS = 5  # this many eigenvectors pool their evidence


def addends_of(graph: Graph, index: int) -> list[View]:
    """The earlier results to which an op's result is added, directly or after a bias."""
    earlier = {op.out for op in graph.ops[:index]}
    total, addends = graph.ops[index].view, []
    for op in graph.ops[index + 1 :]:
        if isinstance(op, ops.Add) and total in (op.a, op.b):
            other = op.b if op.a == total else op.a
            if other.tensor in earlier:
                addends.append(other)
            elif other.tensor not in graph.constants:
                break
            total = op.view
    return addends


def shared_fit(power: Floats, cross_a: Floats, cross_b: Floats, row_costs: Floats) -> Floats:
    """The least-squares fit [columns, rows], as far as both halves of the samples agree on it.

    `power` is X.T X for the input X, and each cross is one half's X.T Y, for what the output lacks.
    Most of the error cannot be predicted from one input, and a plain fit adds more noise than it
    removes. So each eigenvector's part shrinks to the share of it that the halves have in common.
    """
    scales = reciprocal(np.sqrt(np.diagonal(power)))[:, None]
    values, vectors = np.linalg.eigh(power * scales * scales.T)
    values = np.maximum(values, 0)
    vectors = vectors * scales / np.sqrt(values + _RIDGE * np.median(values) + 1e-4)
    a, b = vectors.T @ cross_a, vectors.T @ cross_b
    fit = a + b
    agreement = 4 * ((a * b) @ row_costs) * reciprocal(fit**2 @ row_costs)
    padded = np.pad(agreement, _NEIGHBOURS // 2, "edge")
    pooled = np.lib.stride_tricks.sliding_window_view(padded, _NEIGHBOURS).mean(axis=1)
    return (vectors * np.clip(pooled, 0, 1)) @ fit
