"""Tries each transform, and keeps those that lower the error expected of the rounding.

None is taken on trust. A rotation removes outliers, but it also mixes the directions that matter
with those that do not, and for some models that costs more than it saves.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edgellm.bundle.options import Options
from edgellm.graph import Graph
from edgellm.graph.formats import FORMATS, WeightFormat
from edgellm.graph.numerics import GROUP, Floats
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.quant import transforms
from edgellm.quant.grid import pad_columns
from edgellm.quant.hessian import diagonal
from edgellm.quant.slices import WeightSlice, by_constant, slices_of
from edgellm.quant.survey import Survey
from edgellm.quant.transforms import Basis, Choice, Skipped, Transform

_SAMPLE_ROWS = 64
_ACTIVATION_LEVELS = 127


@dataclass(frozen=True)
class _Sketch:
    """What predicts a slice's error, without the rest of its weights."""

    rows: Floats  # some of them, drawn by how much error they will add
    shares: Floats  # each stands for this much of G's diagonal
    power: Floats  # each column's mean square, weighted by G
    inputs: Floats  # H's diagonal
    costs: Floats  # of each column, as in Survey.columns

    @classmethod
    def of(cls, weight: Floats, row_costs: Floats, inputs: Floats, costs: Floats) -> "_Sketch":
        squares = np.square(weight)
        rows, shares = np.arange(len(weight)), row_costs
        chances = row_costs.astype(np.float64) * squares.max(axis=1)
        if len(weight) > _SAMPLE_ROWS and chances.any():
            chances *= _SAMPLE_ROWS / chances.sum()
            rows = np.searchsorted(np.cumsum(chances), np.arange(_SAMPLE_ROWS) + 0.5)
            shares = (row_costs[rows] / chances[rows]).astype(np.float32)
        return cls(weight[rows], shares, row_costs @ squares, inputs, costs)

    def with_inputs_in(self, basis: Basis) -> "_Sketch":
        rows, power = basis.dual.of_rows(self.rows), basis.dual.covariance(self.power)
        return _Sketch(rows, self.shares, power, *map(basis.covariance, (self.inputs, self.costs)))

    def divergence(self, format: WeightFormat) -> float:
        """The KL that rounding the weights to that format, and the input to int8, would add."""
        absmaxes = np.abs(_groups(self.rows)).max(axis=-1).astype(np.float64)
        if not format.has_sub_scales:
            absmaxes[:] = absmaxes.max(axis=1, keepdims=True)
        weights = self.shares @ absmaxes**2 @ _groups(self.costs).sum(axis=-1)
        # The root of the sum of squared powers is close to the expected square of the largest.
        largest = np.linalg.norm(_groups(self.inputs).astype(np.float64), axis=-1)
        activations = largest @ _groups(self.power).sum(axis=-1)
        return float(weights / format.bounds[0] ** 2 + activations / _ACTIVATION_LEVELS**2) / 24


def _groups(x: Floats) -> Floats:
    return pad_columns(x).reshape(*x.shape[:-1], -1, GROUP)


class Search:
    """`model` and `survey` follow the transforms that have been kept."""

    def __init__(self, model: Model, graph: Graph, survey: Survey) -> None:
        self.model, self.survey, self._graph = model, survey, graph
        self.applied: Counter[str] = Counter()
        self.skipped: Counter[Skipped] = Counter()
        self._slices = slices_of(graph, model.spec)
        self._sketches: dict[str, _Sketch] = {}
        self._kept: list[Transform] = []
        self._by_tensor: dict[str, list[WeightSlice]] = {}
        for part in self._slices:
            self._by_tensor.setdefault(part.tensor, []).append(part)

    def run(self, options: Options, progress: Progress) -> None:
        stacks = by_constant(self._slices)
        with progress.task("Choosing transforms", 2 * len(stacks)) as advance:
            for name, stack in stacks.items():
                real = self._graph.reals[name]()
                for part in stack:
                    hessian, costs = self.survey.hessians[part.name], self.survey.columns[part.name]
                    self._sketches[part.name] = _Sketch.of(
                        real[part.rows], hessian.row_weights, hessian.column_weights, costs
                    )
                advance()
            for choices in self._kinds(options):
                for choice in choices:
                    self._try(choice)
                    advance(0.6)
                # Those of a kind touch different tensors, and a new model takes time to check.
                self.model, self._kept = transforms.joined(self._kept).model(self.model), []

    def tensor_costs(self) -> dict[str, dict[str, float]]:
        """The KL expected of each tensor in each format."""
        costs = {part.tensor: dict.fromkeys(FORMATS, 0.0) for part in self._slices}
        for part in self._slices:
            for name, format in FORMATS.items():
                costs[part.tensor][name] += self._sketches[part.name].divergence(format)
        return costs

    def _kinds(self, options: Options) -> Iterator[Iterable[Choice]]:
        yield transforms.balance_keys(self.model, self.survey.caches)
        # The residual rotation undoes the balancing, so it has to beat the balanced model.
        yield transforms.balance_norms(self.model, self._profile)
        yield transforms.balance_values(self.model, self._profile)
        if options.effort != "quick":  # it is slow, and rules out a later --score-rows
            # Scoring hands out the hidden rows, so they must stay in the checkpoint's basis.
            keep_hidden = bool(options.score_rows) or not self._graph.causal
            yield [transforms.rotate_residual(self.model, options.seed, keep_hidden)]
        yield transforms.rotate_values(self.model, options.seed)
        yield transforms.sort_ffn(self.model, self._profile)

    def _try(self, choice: Choice) -> None:
        choice = [choice] if isinstance(choice, Transform) else choice
        if isinstance(choice, Skipped) or not choice[0].inputs:
            # Scaling only rows, as for keys, adds no error to any weight.
            self._settle(choice if isinstance(choice, Skipped) else choice[0], {})
            return
        slices = self._slices_of(choice[0].tensors)

        def cost(sketches: dict[str, _Sketch]) -> float:
            return sum(sketches[part.name].divergence(part.whole.format) for part in slices)

        tried = [(each, {p.name: self._sketch(p, each) for p in slices}) for each in choice]
        best, sketches = min(tried, key=lambda pair: cost(pair[1]))
        if cost(sketches) < cost(self._sketches):
            self._settle(best, sketches)
        else:
            self._settle(Skipped(best.kind, "it would not lower the error"), {})

    def _settle(self, transform: Transform | Skipped, sketches: dict[str, _Sketch]) -> None:
        if isinstance(transform, Skipped):
            self.skipped[transform] += 1
            return
        hessians, columns = self.survey.hessians, self.survey.columns
        self._sketches |= sketches
        for part in self._slices_of(transform.tensors):
            hessians[part.name] = transform.hessian(part.tensor, hessians[part.name])
            columns[part.name] = self._sketches[part.name].costs
        self._kept.append(transform)
        self.applied[transform.kind] += 1

    def _sketch(self, part: WeightSlice, transform: Transform) -> _Sketch:
        """Each row has a scale of its own, so of its outputs only a rotation changes its error."""
        sketch, outputs = self._sketches[part.name], transform.outputs.get(part.tensor)
        if outputs and outputs.rotation is not None:
            row_costs = outputs.dual.covariance(self.survey.hessians[part.name].outputs)
            weight = outputs(self.model.tensor(part.tensor)) * np.float32(part.multiplier)
            sketch = _Sketch.of(weight, diagonal(row_costs), sketch.inputs, sketch.costs)
        inputs = transform.inputs.get(part.tensor)
        return sketch.with_inputs_in(inputs) if inputs else sketch

    def _profile(self, tensors: list[str]) -> tuple[Floats, Floats]:
        sketches = [self._sketches[part.name] for part in self._slices_of(tensors)]
        # A tensor's power counts by the size of its gradient, and its costs by its weights'.
        power = sum(each.power * each.costs.sum() for each in sketches)
        costs = sum(each.costs * each.power.sum() for each in sketches)
        return np.asarray(power), np.asarray(costs)

    def _slices_of(self, tensors: Iterable[str]) -> list[WeightSlice]:
        return [part for tensor in tensors for part in self._by_tensor.get(tensor, ())]
