"""Tries each transform, and keeps those that lower the error expected of the rounding.

None is taken on trust. A rotation removes outliers, but it also mixes the directions that matter
with those that do not, and for some models that costs more than it saves.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from edgellm.graph import Graph
from edgellm.graph.numerics import Floats
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.quant import transforms
from edgellm.quant.curvature import Curvature
from edgellm.quant.gptq import expected_divergence
from edgellm.quant.options import QuantOptions
from edgellm.quant.pieces import Piece, by_constant, pieces_of
from edgellm.quant.transforms import Skipped, Transform


class Search:
    """`model`, `curvatures` and `costs` follow the transforms that have been kept."""

    def __init__(self, model: Model, graph: Graph, curvatures: dict[str, Curvature]) -> None:
        self.model, self.curvatures = model, curvatures
        self.applied: Counter[str] = Counter()
        self.skipped: Counter[Skipped] = Counter()
        self._pieces = pieces_of(graph, model.spec)
        self._weights: dict[str, Floats] = {}
        for name, stack in by_constant(self._pieces).items():
            real = graph.reals[name]()
            self._weights |= {piece.name: real[piece.rows] for piece in stack}
        self._costs: dict[str, float] = {}

    def run(self, options: QuantOptions, progress: Progress) -> None:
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
        costs = dict.fromkeys((piece.tensor for piece in self._pieces), 0.0)
        for piece in self._pieces:
            costs[piece.tensor] += self._cost(piece)
        return costs

    def _candidates(self, options: QuantOptions) -> Iterator[Transform | Skipped]:
        # The residual rotation undoes the balancing, so it has to beat the balanced model.
        yield from transforms.balance_norms(self.model, self._profile)
        yield transforms.rotate_residual(self.model, options.seed, options.keep_hidden)
        yield from transforms.rotate_values(self.model, options.seed)
        yield from transforms.sort_ffn(self.model, self._profile)

    def _try(self, transform: Transform) -> None:
        pieces = [piece for piece in self._pieces if transform.touches(piece.tensor)]
        costs = {p.name: expected_divergence(*self._transformed(p, transform)) for p in pieces}
        if sum(costs.values()) >= sum(map(self._cost, pieces)):
            self.skipped[Skipped(transform.kind, "it would not lower the error")] += 1
            return
        for piece in pieces:
            weight, curvature = self._transformed(piece, transform)
            self._weights[piece.name], self.curvatures[piece.name] = weight, curvature
        self._costs |= costs
        self.model = transform.model(self.model)
        self.applied[transform.kind] += 1

    def _transformed(self, piece: Piece, transform: Transform) -> tuple[Floats, Curvature]:
        return (
            transform.weight(piece.tensor, self._weights[piece.name]),
            transform.curvature(piece.tensor, self.curvatures[piece.name]),
        )

    def _cost(self, piece: Piece) -> float:
        if (name := piece.name) not in self._costs:
            self._costs[name] = expected_divergence(self._weights[name], self.curvatures[name])
        return self._costs[name]

    def _profile(self, tensors: list[str]) -> tuple[Floats, Floats]:
        power, costs = [], []
        for piece in self._pieces:
            if piece.tensor in tensors:
                curvature, weight = self.curvatures[piece.name], self._weights[piece.name]
                power.append(curvature.row_weights @ weight**2 * curvature.column_weights.sum())
                costs.append(curvature.column_weights * curvature.row_weights.sum())
        return np.sum(power, axis=0), np.sum(costs, axis=0)
