"""The graph of shapes that follows from the weight types that a user asks for."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.formats import WIDEST, WeightType
from edgellm.lower import lower
from edgellm.model import Model

# Small matrices whose errors count in every token, or pile up from one token to the next.
_DELICATE = ("position_embed.weight", ".delta.beta.weight", ".delta.step.weight")


def shape_graph(model: Model, options: Options) -> Graph:
    """The graph with the types that the options name. It reads no weights."""
    return typed_graph(model, options, named_types(model, options))


def typed_graph(model: Model, options: Options, types: Mapping[str, WeightType]) -> Graph:
    def usual(name: str) -> WeightType:
        """An encoder's size is mostly its embedding, so the rest can afford the widest type."""
        is_encoder = model.spec.encoder or model.spec.pooling
        is_cheap = is_encoder and name != "embed.weight" and "weights" not in options.stated
        return WIDEST.name if is_cheap else options.weights

    return lower(model, lambda name: types.get(name) or usual(name), options.kv)


def matrix_tensors(graph: Graph) -> list[str]:
    """The model's tensors that become matrices, in order of first use."""
    matrices = [constant for constant in graph.constants.values() if constant.is_matrix]
    return list(dict.fromkeys(name for constant in matrices for name in constant.tensors))


def named_types(model: Model, options: Options) -> dict[str, WeightType]:
    """The type of each tensor that a pattern matches, with or without its `.weight`.

    The delicate ones have the widest type unless a pattern gives them another.
    """
    names = matrix_tensors(lower(model)) if options.types else []
    types = {name: WIDEST.name for name in model.tensors if name.endswith(_DELICATE)}
    for pattern, kind in options.types:
        matched = [
            n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.weight")
        ]
        if not matched:
            raise InputError(
                f"The pattern {pattern!r} matches no matrix. Names look like {names[0]}, "
                f"{names[1]} and {names[-1]}, and * matches any text."
            )
        types |= dict.fromkeys(matched, kind)
    return types
