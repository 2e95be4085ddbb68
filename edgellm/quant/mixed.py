"""Spends spare bytes on wider types, each byte where it saves the most error."""

import heapq
from collections.abc import Callable, Mapping, Sequence

from edgellm.bundle.options import Options
from edgellm.graph.constants import Constant, matrix_bytes
from edgellm.graph.formats import FORMATS, WeightFormat, WeightType
from edgellm.model import Model
from edgellm.quant.slices import slices_of
from edgellm.quant.weight_types import named_types, typed_graph

_LARGE_SHARE = 0.05  # of the spare bytes

Sizer = Callable[[Mapping[str, Constant]], int]
Costs = Mapping[str, Mapping[str, float]]  # the error of each tensor in each format


def choose_types(
    model: Model,
    options: Options,
    costs: Costs,
    weight_bytes: Sizer,
    formats: Sequence[WeightFormat] = tuple(FORMATS.values()),
) -> dict[str, WeightType]:
    """A tensor may move up to any of `formats`, unless a pattern names its type."""
    named, budget = named_types(model, options), options.max_weight_bytes
    if budget is None:
        return named
    graph = typed_graph(model, options, named)
    start: dict[str, WeightType] = {}
    sizes = {name: dict.fromkeys(FORMATS, 0) for name in costs}
    for part in slices_of(graph, model.spec):
        if part.tensor not in named:
            start[part.tensor] = part.whole.format.name
        for each in FORMATS.values():
            sizes[part.tensor][each.name] += matrix_bytes(Constant(each.name, part.shape))

    # Stacking and packing decide a few bytes, so the real graph has the last word.
    spare = budget - weight_bytes(graph.constants)
    while spare > 0:
        types = named | _spend(start, spare, sizes, costs, formats)
        if (over := weight_bytes(typed_graph(model, options, types).constants) - budget) <= 0:
            return types
        spare -= over
    return named


def _spend(
    start: Mapping[str, WeightType],
    spare: int,
    sizes: Mapping[str, Mapping[str, int]],
    costs: Costs,
    formats: Sequence[WeightFormat],
) -> dict[str, WeightType]:
    """Greedy steps can leave no room for one large tensor that gains more than all of them."""

    def error(types: Mapping[str, WeightType]) -> float:
        return sum(costs[name][kind] for name, kind in types.items())

    best = _take_steps(start, spare, sizes, costs, formats)
    for name, kind in best.copy().items():
        for new in (each.name for each in formats if sizes[name][each.name] > sizes[name][kind]):
            more = sizes[name][new] - sizes[name][start[name]]
            if spare * _LARGE_SHARE <= more <= spare:
                other = _take_steps({**start, name: new}, spare - more, sizes, costs, formats)
                best = min(best, other, key=error)
    return best


def _take_steps(
    start: Mapping[str, WeightType],
    spare: int,
    sizes: Mapping[str, Mapping[str, int]],
    costs: Costs,
    formats: Sequence[WeightFormat],
) -> dict[str, WeightType]:
    """Takes the step with the best gain for each byte, for as long as any step fits."""
    types = dict(start)
    steps: list[tuple[float, str, WeightType, WeightType]] = []

    def offer(name: str) -> None:
        old = types[name]
        for new in (each.name for each in formats):
            if (more := sizes[name][new] - sizes[name][old]) > 0:
                heapq.heappush(
                    steps, ((costs[name][new] - costs[name][old]) / more, name, old, new)
                )

    for name in types:
        offer(name)
    while steps:
        _, name, old, new = heapq.heappop(steps)
        if types[name] == old and (more := sizes[name][new] - sizes[name][old]) <= spare:
            types[name], spare = new, spare - more
            offer(name)
    return types
