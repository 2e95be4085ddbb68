"""Carries the calibration text through the model as it is rounded, a matrix at a time.

Only the rows between two matrices are held. They give the next matrix its input's covariance and,
where the float model runs beside the rounded one, the target that makes up for earlier errors.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.constants import Matrix
from edgellm.graph.numerics import Floats, Ints
from edgellm.quant.algebra import NUMPY, Algebra, AlgebraPass
from edgellm.quant.checkpoint import Arrays
from edgellm.quant.compensation import addends_of, shared_fit
from edgellm.quant.gradients import whole_rows
from edgellm.quant.hessian import tempered
from edgellm.quant.survey import single_uses

_BATCHES_AT_ONCE = 4  # in one product, so that adding to a wide covariance is not the larger part


class Sweep:
    """Ask for matrices in the order of the ops. `matrix` gives those that have been rounded."""

    def __init__(
        self,
        graph: Graph,
        batches: Sequence[Ints],
        matrix: Callable[[str], Matrix],
        refits: bool,
        algebra: Algebra = NUMPY,
    ) -> None:
        """The batches are [samples, length]. Refitting takes at least two."""
        self.graph, self.algebra, self.uses = graph, algebra, single_uses(graph)
        self.position = 0  # the index of the next op to run
        self._firsts = np.concatenate([np.arange(b.size) % b.shape[1] == 0 for b in batches])
        self._ends = np.cumsum([batch.size for batch in batches])

        @cache
        def real(name: str) -> Floats:
            return graph.reals[name]()

        @cache
        def rounded(name: str) -> Floats:
            constant = graph.constants[name]
            return matrix(name).to_float(constant.shape[1]) if constant.is_matrix else real(name)

        self._real, self._rounded = real, rounded
        self.rounded = [AlgebraPass(graph, whole_rows(graph, b), {}, rounded) for b in batches]
        self.floats = [AlgebraPass(graph, w.rows, {}, real) for w in self.rounded if refits]
        for work in self.rounded + self.floats:
            work.algebra = algebra

    @property
    def n_tokens(self) -> int:
        return len(self._firsts)

    def measure(self, name: str, powers: Floats, row_costs: Floats) -> tuple[Floats, Floats]:
        """The covariance of a matrix's input, in any unit, and what to round in its place.

        `powers` has the squared gradients of the leading tokens, and `row_costs` G's diagonal.
        """
        index, op = self.uses[name]
        self.run_to(index)
        weight, roots = self.graph.reals[name](), np.sqrt(self._token_weights(powers))[:, None]
        roots_of = np.split(roots, self._ends[:-1])
        addends, n_columns = addends_of(self.graph, index), weight.shape[1]
        covariance = np.zeros((n_columns, n_columns), np.float32)
        width = len(weight) if addends else n_columns
        crosses = np.zeros((2, n_columns, width if self.floats else 0), np.float32)
        for half, numbers in self._bundles():
            root = np.concatenate([roots_of[number] for number in numbers])
            x = _rows(self.rounded, numbers, op)
            if self.floats:
                lack = _rows(self.floats, numbers, op) - x
                if addends:  # without them, it passes through the matrix once, after the sum
                    lack = self.algebra.matmul(lack, weight.T)
                for view in addends:
                    lack += _rows(self.floats, numbers, view) - _rows(self.rounded, numbers, view)
                crosses[half] += self.algebra.matmul(x.T, lack * root**2)
            self.algebra.add_gram(covariance, np.multiply(x, root, out=x))
        if self.floats:
            a, b = (cross if addends else self.algebra.matmul(cross, weight.T) for cross in crosses)
            weight = weight + shared_fit(covariance, a, b, row_costs).T
        return covariance, weight

    def run_to(self, end: int) -> None:
        """All batches take each matrix in turn, so only one is ever in float."""
        starts = [i for i, op in enumerate(self.graph.ops[:end]) if isinstance(op, ops.Linear)]
        for stop in [*(i for i in starts if i > self.position), end]:
            for work in self.rounded + self.floats:
                work.run(self.position, stop)
                work.state.clear()  # no later rows will read the caches
            self.position = stop
            self._real.cache_clear()
            self._rounded.cache_clear()

    def state(self) -> Arrays:
        passes = enumerate(self.rounded + self.floats)
        tensors = {f"{n}/{name}": x for n, work in passes for name, x in work.tensors.items()}
        return tensors | {"position": np.array(self.position)}

    def restore(self, state: Arrays) -> None:
        passes, self.position = self.rounded + self.floats, int(state.pop("position"))
        for key, tensor in state.items():
            number, _, name = key.partition("/")
            passes[int(number)].tensors[name] = tensor

    def _token_weights(self, powers: Floats) -> Floats:
        """A token that the survey did not reach gets the usual weight of its kind.

        The first of a sequence is a kind of its own. Many models rest their attention on it, with
        activations a thousand times the others' at some matrices, and gradients so at others.
        """
        known, firsts = tempered(powers), self._firsts[: len(powers)]
        if not known.any():
            return np.ones(self.n_tokens, np.float32)
        usual = [known[kind].mean() if kind.any() else known.mean() for kind in (firsts, ~firsts)]
        weights = np.where(self._firsts, *usual)
        weights[: len(known)] = known
        return weights / weights.mean()

    def _bundles(self) -> Iterator[tuple[int, range]]:
        """The numbers of a few batches at a time, all from the same half."""
        for half in range(2):
            numbers = range(half, len(self.rounded), 2)
            for first in range(0, len(numbers), _BATCHES_AT_ONCE):
                yield half, numbers[first : first + _BATCHES_AT_ONCE]


def _rows(passes: Sequence[AlgebraPass], numbers: range, of: ops.Linear | ops.View) -> Floats:
    """[tokens, width]: a copy of some batches' input to an op, or of their view."""
    works = [passes[number] for number in numbers]
    parts = [w.output(of.x.tensor) if isinstance(of, ops.Linear) else w.read(of) for w in works]
    return np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])
