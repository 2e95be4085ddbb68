"""Measures how much an error in each weight costs.

To second order, an error E in a matrix adds trace(G E H E.T) / 2 to the KL divergence. H is the
covariance of the matrix's input, with each token weighted by the size of its output's gradient,
and G is the covariance of that gradient, scaled to a trace of 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.numerics import Floats, Ints
from edgellm.progress import Advance
from edgellm.quant.gradients import Real, Tape
from edgellm.quant.slices import WeightSlice, by_constant

_TAPE_TOKENS = 512
_MAX_COUPLED_ROWS = 1024  # above this only G's diagonal is kept, unless the matrix is wider


@dataclass
class Hessian:
    inputs: Floats  # H, [columns, columns]
    outputs: Floats  # G, [rows, rows] or its diagonal

    @property
    def row_weights(self) -> Floats:
        return self.outputs if self.outputs.ndim == 1 else np.diagonal(self.outputs)

    @property
    def column_weights(self) -> Floats:
        return np.diagonal(self.inputs)

    def divergence(self, error: Floats) -> float:
        """The KL that this error is predicted to add."""
        if self.outputs.ndim == 1:
            return float(np.vecdot(error @ self.inputs, error) @ self.outputs) / 2
        return float(np.vdot(error @ self.inputs, self.outputs @ error)) / 2


def measure_hessian(
    graph: Graph,
    real: Real,
    slices: list[WeightSlice],
    batches: Iterable[Ints],
    rng: np.random.Generator,
    advance: Advance,
) -> dict[str, Hessian]:
    """The Hessian of each slice, by name, from batches of sequences [samples, length]."""
    totals, stacks = (
        {part.name: _zeros(part) for part in slices},
        by_constant(slices),
    )

    def visit(op: ops.Linear | ops.Embed, gradient: Floats) -> None:
        gradient = gradient.reshape(-1, op.width)
        if isinstance(op, ops.Embed):  # an error in a row reaches the model directly
            total = totals[stacks[op.weight][0].name]
            total.inputs += gradient.T @ gradient
            np.add.at(total.outputs, op.indices(tape.rows).ravel(), 1)
            return
        x = tape.output(op.x.tensor).reshape(len(gradient), op.blocks, -1)
        for part in stacks[op.weight]:
            total, own = totals[part.name], gradient[:, part.rows]
            weighted = x[:, part.block] * np.sqrt(_token_weights(own))[:, None]
            total.inputs += weighted.T @ weighted
            total.outputs += own.T @ own if total.outputs.ndim == 2 else _column_power(own)

    n_tokens = 0
    for tokens in small_batches(batches, _TAPE_TOKENS):
        tape = Tape(graph, tokens, real)
        tape.backward(_fisher_probe(tape.logits, rng), visit)
        n_tokens += tokens.size
        advance(tokens.size)
    for total in totals.values():
        total.inputs /= n_tokens
        total.outputs /= total.row_weights.sum() or 1
    return totals


def small_batches(batches: Iterable[Ints], n_tokens: int) -> Iterator[Ints]:
    for batch in batches:
        step = max(n_tokens // batch.shape[1], 1)
        yield from (batch[first : first + step] for first in range(0, len(batch), step))


def softmax(logits: Floats) -> Floats:
    weights = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(weights, -40, out=weights), out=weights)  # subnormal numbers are slow
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _token_weights(gradient: Floats) -> Floats:
    """They add up to the squares of the gradient, but follow only each token's norm.

    Weighting by the squares themselves lets a few tokens decide everything, which overfits.
    """
    norms = np.sqrt(np.vecdot(gradient, gradient))
    return norms * (norms @ norms / (norms.sum() or 1))


def _zeros(part: WeightSlice) -> Hessian:
    rows, columns = part.shape
    vocabulary = part.tensor.endswith(("embed.weight", "head.weight"))
    coupled = rows <= max(_MAX_COUPLED_ROWS, columns) and not vocabulary
    return Hessian(
        np.zeros((columns, columns), np.float32), np.zeros((rows,) * (1 + coupled), np.float32)
    )


def _column_power(values: Floats) -> Floats:
    return np.einsum("tr,tr->r", values, values)


def _fisher_probe(logits: Floats, rng: np.random.Generator) -> Floats:
    """A random gradient whose covariance is the KL's Hessian in the logits, diag(p) - p p.T."""
    p = softmax(logits)
    probe = np.sqrt(p)
    probe *= rng.integers(2, size=p.shape, dtype=np.int8) * np.int8(2) - np.int8(1)
    p *= probe.sum(axis=-1, keepdims=True)
    return np.subtract(probe, p, out=probe)
