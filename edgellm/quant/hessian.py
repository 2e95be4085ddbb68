"""What an error in each weight costs.

To second order, an error E in a matrix adds trace(G E H E.T) / 2 to the KL divergence. H is the
covariance of the matrix's input, with each token weighted by the size of its output's gradient,
and G is the covariance of that gradient, scaled to a trace of 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edgellm.graph.numerics import Floats, Ints


@dataclass
class Hessian:
    inputs: Floats  # H, [columns, columns] or its diagonal
    outputs: Floats  # G, [rows, rows] or its diagonal

    @property
    def row_weights(self) -> Floats:
        return diagonal(self.outputs)

    @property
    def column_weights(self) -> Floats:
        return diagonal(self.inputs)

    def divergence(self, error: Floats) -> float:
        """The KL that this error is predicted to add."""
        right = error * self.inputs if self.inputs.ndim == 1 else error @ self.inputs
        if self.outputs.ndim == 1:
            return float(np.vecdot(right, error) @ self.outputs) / 2
        return float(np.vdot(right, self.outputs @ error)) / 2


def diagonal(covariance: Floats) -> Floats:
    return covariance if covariance.ndim == 1 else np.diagonal(covariance)


def tempered(powers: Floats) -> Floats:
    """Weights for tokens, from the squared sizes of their gradients.

    Above the median they follow only the size, since a few tokens would otherwise decide
    everything. Below it they keep the square: a token with huge activations has tiny gradients.
    """
    return np.minimum(powers, np.sqrt(powers) * np.sqrt(np.median(powers) or powers.mean()))


def small_batches(batches: Iterable[Ints], n_tokens: int) -> Iterator[Ints]:
    for batch in batches:
        step = max(n_tokens // batch.shape[1], 1)
        yield from (batch[first : first + step] for first in range(0, len(batch), step))


def softmax(logits: Floats) -> Floats:
    weights = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(weights, -40, out=weights), out=weights)  # subnormal numbers are slow
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def fisher_probe(logits: Floats, rng: np.random.Generator) -> Floats:
    """A random gradient whose covariance is the KL's Hessian in the logits, diag(p) - p p.T."""
    p = softmax(logits)
    probe = np.sqrt(p)
    probe *= rng.integers(2, size=p.shape, dtype=np.int8) * np.int8(2) - np.int8(1)
    p *= probe.sum(axis=-1, keepdims=True)
    return np.subtract(probe, p, out=probe)
