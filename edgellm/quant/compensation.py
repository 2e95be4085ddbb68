"""Error compensation: refits each matrix, to undo the errors of those rounded before it.

The float model and the partly rounded one run side by side, a matrix at a time. Least squares then
moves the next matrix so that, from the rounded model's input, it gives the float model's output.
A matrix that writes to the residual stream aims at the float model's stream.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.constants import Matrix
from edgellm.graph.numerics import Floats, Ints
from edgellm.graph.ops import View
from edgellm.quant.gradients import whole_rows
from edgellm.quant.grid import reciprocal
from edgellm.quant.hessian import small_batches
from edgellm.simulator.reference import FloatPass

_BATCH_TOKENS = 512
_RIDGE = 0.3  # as a share of the median eigenvalue of the input's correlations
_NEIGHBOURS = 5  # this many eigenvectors pool their evidence

_Pair = tuple[FloatPass, FloatPass]  # the float model and the rounded one, on the same tokens


class ErrorCompensation:
    """Ask for targets in the order of the ops, and put each rounded matrix in `matrices`."""

    def __init__(self, graph: Graph, batches: Sequence[Ints]) -> None:
        """The batches [samples, length] hold at least two samples between them."""
        matrices: dict[str, Matrix] = {}

        @cache
        def real(name: str) -> Floats:
            return graph.reals[name]()

        @cache
        def rounded(name: str) -> Floats:
            constant = graph.constants[name]
            return matrices[name].to_float(constant.shape[1]) if constant.is_matrix else real(name)

        self.graph, self.matrices, self._real, self._rounded = graph, matrices, real, rounded
        self._halves = [
            [self._pair(tokens) for tokens in small_batches(half, _BATCH_TOKENS)]
            for half in _halves(batches)
        ]
        self._refittable, self._position = _refittable(graph), 0

    def target(self, name: str, row_costs: Floats) -> Floats:
        """What to round in place of a matrix. `row_costs` weighs the errors of its outputs."""
        if name not in self._refittable:
            return self.graph.reals[name]()
        index, op = self._refittable[name]
        self._run_to(index)
        weight, addends = self._real(name), _addends(self.graph, index)
        moments = [_moments(half, op, weight, addends) for half in self._halves]
        return weight + _shared_fit(moments, row_costs).T

    def _pair(self, tokens: Ints) -> _Pair:
        graph, rows = self.graph, whole_rows(self.graph, tokens)
        return FloatPass(graph, rows, {}, self._real), FloatPass(graph, rows, {}, self._rounded)

    def _run_to(self, end: int) -> None:
        for work in (work for half in self._halves for pair in half for work in pair):
            work.run(self._position, end)
            work.state.clear()  # no later rows will read the caches
        self._position = end
        self._real.cache_clear()
        self._rounded.cache_clear()


def _halves(batches: Sequence[Ints]) -> list[list[Ints]]:
    """Alternate samples."""
    halves: list[list[Ints]] = [[], []]
    seen = 0
    for batch in batches:
        for side, half in enumerate(halves):
            half.append(batch[(side + seen) % 2 :: 2])
        seen += len(batch)
    return halves


def _refittable(graph: Graph) -> Mapping[str, tuple[int, ops.Linear]]:
    """Matrices with a single input and a single use, as what suits one use would harm another."""
    uses = Counter(op.weight for op in graph.ops if isinstance(op, ops.Linear | ops.Embed))
    return {
        op.weight: (index, op)
        for index, op in enumerate(graph.ops)
        if isinstance(op, ops.Linear) and op.blocks == 1 and uses[op.weight] == 1
    }


def _addends(graph: Graph, index: int) -> list[View]:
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


def _moments(
    pairs: list[_Pair], op: ops.Linear, weight: Floats, addends: list[View]
) -> tuple[Floats, Floats]:
    """X.T X and X.T Y, for the rounded model's input X and what its output lacks, Y."""
    n_rows, n_columns = weight.shape

    def stream(work: FloatPass) -> Floats:
        own = work.output(op.x.tensor).reshape(-1, n_columns) @ weight.T
        return sum((work.read(view).reshape(own.shape) for view in addends), own)

    power = np.zeros((n_columns, n_columns), np.float32)
    cross = np.zeros((n_columns, n_rows if addends else n_columns), np.float32)
    for real, rounded in pairs:
        exact, x = (work.output(op.x.tensor).reshape(-1, n_columns) for work in (real, rounded))
        if addends:
            wanted = stream(real)
            # A norm reads the stream next, so errors count for less in the few huge tokens.
            sizes = np.sqrt(np.vecdot(wanted, wanted))[:, None]
            shares = np.minimum(np.median(sizes) * reciprocal(sizes), 1)
            x, lack = x * shares, (wanted - stream(rounded)) * shares
        else:
            lack = exact - x  # it passes through the matrix once, after the sum
        power += x.T @ x
        cross += x.T @ lack
    return power, cross if addends else cross @ weight.T


def _shared_fit(moments: list[tuple[Floats, Floats]], row_costs: Floats) -> Floats:
    """The least-squares fit [columns, rows], as far as both halves of the samples agree on it.

    Most of the error cannot be predicted from one input, and a plain fit adds more noise than it
    removes. So each eigenvector's part shrinks to the share of it that the halves have in common.
    """
    (power_a, cross_a), (power_b, cross_b) = moments
    power = power_a + power_b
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
