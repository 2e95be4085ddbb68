"""What a user may ask of the quantiser, and the graph of shapes that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.constants import WeightType
from edgellm.graph.ops import CacheType
from edgellm.lower import lower
from edgellm.model import Model

Effort = Literal["quick", "normal", "best"]


@dataclass(frozen=True, kw_only=True)
class QuantOptions:
    weights: WeightType = "int4"
    types: tuple[tuple[str, WeightType], ...] = ()  # glob patterns on tensor names; the last wins
    kv: CacheType = "int8"
    effort: Effort = "normal"
    calibration: str | None = None  # text to calibrate on, beside the model's own samples
    max_weight_bytes: int | None = None  # spare bytes buy int8 where it gains most
    keep_hidden: bool = False  # the final-normed hidden rows must stay the float model's
    seed: int = 0

    def __post_init__(self) -> None:
        _check_choice("The weight type", self.weights, WeightType)
        _check_choice("The cache type", self.kv, CacheType)
        _check_choice("The effort", self.effort, Effort)
        for pattern, kind in self.types:
            _check_choice(f"The type for {pattern!r}", kind, WeightType)
        if self.calibration is not None and self.effort == "quick":
            raise InputError("--effort quick does not calibrate. Leave it or --calibration out.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed is {self.seed}. Use a whole number from 0 to 2^63 - 1.")


def _check_choice(what: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"{what} is {value!r}. Use one of {', '.join(get_args(choices))}.")


def shape_graph(model: Model, options: QuantOptions) -> Graph:
    """The graph with the types that the options name. It reads no weights."""
    return typed_graph(model, options, named_types(model, options))


def typed_graph(model: Model, options: QuantOptions, types: Mapping[str, WeightType]) -> Graph:
    return lower(model, lambda name: types.get(name, options.weights), options.kv)


def matrix_tensors(graph: Graph) -> list[str]:
    """The model's tensors that become matrices, in order of first use."""
    matrices = [constant for constant in graph.constants.values() if constant.is_matrix]
    return list(dict.fromkeys(name for constant in matrices for name in constant.tensors))


def named_types(model: Model, options: QuantOptions) -> dict[str, WeightType]:
    """The type of each tensor that a pattern matches, with or without its `.weight`."""
    names = matrix_tensors(lower(model)) if options.types else []
    types: dict[str, WeightType] = {}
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
