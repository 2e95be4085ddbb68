"""Tries each transform, and keeps those that lower the error expected of the rounding.

None is taken on trust. A rotation removes outliers, but it also mixes the directions that matter
with those that do not, and for some models that costs more than it saves.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from edgellm.bundle.options import Options
from edgellm.graph import Graph
from edgellm.graph.numerics import Floats
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.quant import transforms
from edgellm.quant.gptq import expected_divergence
from edgellm.quant.hessian import Hessian
from edgellm.quant.slices import WeightSlice, by_constant, slices_of
from edgellm.quant.transforms import Skipped, Transform


class Search:
    """`model`, `hessians` and `costs` follow the transforms that have been kept."""

    def __init__(self, model: Model, graph: Graph, hessians: dict[str, Hessian]) -> None:
        self.model, self.hessians = model, hessians
        self.applied: Counter[str] = Counter()
        self.skipped: Counter[Skipped] = Counter()
        self._causal = graph.causal
        self._slices = slices_of(graph, model.spec)
        self._weights: dict[str, Floats] = {}
        for name, stack in by_constant(self._slices).items():
            real = graph.reals[name]()
            self._weights |= {part.name: real[part.rows] for part in stack}
        self._costs: dict[str, float] = {}

    def run(self, options: Options, progress: Progress) -> None:
        layers = sum(layer.weights_from is None for layer in self.model.spec.layers)
        with progress.task("Choosing transforms", 4 * layers + 1) as advance:
            for candidate in self._candidates(options):
                if isinstance(candidate, Skipped):
                    self.skipped[candidate] += 1
                else:
                    self._try(candidate)
                advance()

    def tensor_costs(self) -> dict[str, float]:
        """The KL expected of each tensor in int4."""
        costs = dict.fromkeys((part.tensor for part in self._slices), 0.0)
        for part in self._slices:
            costs[part.tensor] += self._cost(part)
        return costs

    def _candidates(self, options: Options) -> Iterator[Transform | Skipped]:
        # The residual rotation undoes the balancing, so it has to beat the balanced model.
        yield from transforms.balance_norms(self.model, self._profile)
        # Scoring hands out the hidden rows, so they must stay in the checkpoint's basis.
        keep_hidden = bool(options.score_rows) or not self._causal
        yield transforms.rotate_residual(self.model, options.seed, keep_hidden)
        yield from transforms.rotate_values(self.model, options.seed)
        yield from transforms.sort_ffn(self.model, self._profile)

    def _try(self, transform: Transform) -> None:
        slices = [part for part in self._slices if transform.touches(part.tensor)]
        costs = {p.name: expected_divergence(*self._transformed(p, transform)) for p in slices}
        if sum(costs.values()) >= sum(map(self._cost, slices)):
            self.skipped[Skipped(transform.kind, "it would not lower the error")] += 1
            return
        for part in slices:
            weight, hessian = self._transformed(part, transform)
            self._weights[part.name], self.hessians[part.name] = weight, hessian
        self._costs |= costs
        self.model = transform.model(self.model)
        self.applied[transform.kind] += 1

    def _transformed(self, part: WeightSlice, transform: Transform) -> tuple[Floats, Hessian]:
        return (
            transform.weight(part.tensor, self._weights[part.name]),
            transform.hessian(part.tensor, self.hessians[part.name]),
        )

    def _cost(self, part: WeightSlice) -> float:
        if (name := part.name) not in self._costs:
            self._costs[name] = expected_divergence(self._weights[name], self.hessians[name])
        return self._costs[name]

    def _profile(self, tensors: list[str]) -> tuple[Floats, Floats]:
        power, costs = [], []
        for part in self._slices:
            if part.tensor in tensors:
                hessian, weight = self.hessians[part.name], self._weights[part.name]
                power.append(hessian.row_weights @ weight**2 * hessian.column_weights.sum())
                costs.append(hessian.column_weights * hessian.row_weights.sum())
        return np.sum(power, axis=0), np.sum(costs, axis=0)
