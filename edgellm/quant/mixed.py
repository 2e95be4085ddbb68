"""Spends spare bytes on the widest type for the tensors that gain most from each."""

from collections.abc import Callable, Mapping

from edgellm.bundle.options import Options
from edgellm.graph.constants import Constant
from edgellm.graph.formats import WIDEST, WeightType
from edgellm.model import Model
from edgellm.quant.slices import slices_of
from edgellm.quant.weight_types import named_types, typed_graph

Sizer = Callable[[Mapping[str, Constant]], int]


def choose_types(
    model: Model, options: Options, gains: Mapping[str, float], weight_bytes: Sizer
) -> dict[str, WeightType]:
    """`gains` is the error of each tensor as it is. Types that a pattern names do not change."""
    types, budget = named_types(model, options), options.max_weight_bytes
    if budget is None or options.weights == WIDEST.name:
        return types

    def constants(more: Mapping[str, WeightType]) -> Mapping[str, Constant]:
        return typed_graph(model, options, {**types, **more}).constants

    # Stacking decides a few bytes, so sizes rank the tensors and the real graph has the last word.
    sizes = dict.fromkeys(gains, 0)
    for part in slices_of(typed_graph(model, options, types), model.spec):
        sizes[part.tensor] += part.size_bytes
    free = [name for name in gains if name not in types]
    for name in sorted(free, key=lambda name: -gains[name] / sizes[name]):
        if weight_bytes(constants({name: WIDEST.name})) <= budget:
            types[name] = WIDEST.name
    return types
