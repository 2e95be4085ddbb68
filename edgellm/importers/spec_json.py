"""A spec as JSON: an object for each class, with the same field names and defaults."""

import difflib
from dataclasses import MISSING, fields, is_dataclass
from itertools import groupby
from typing import Any, get_args, get_origin

from edgellm.errors import InputError
from edgellm.spec import AttentionSpec, ConvSpec, DeltaSpec, LayerSpec, ModelSpec
from edgellm.spec_check import MAX_LAYERS, check_spec, field_types


def spec_from_json(value: Any) -> ModelSpec:
    """A mixer with `key_dim` is the delta rule, and any other with `taps` is a convolution.

    A layer with `repeat` stands for that many.
    """
    spec = _read(value, (ModelSpec,), "spec")
    check_spec(spec)
    return spec


def spec_to_json(spec: ModelSpec) -> dict[str, Any]:
    layers = []
    for layer, run in groupby(spec.layers):
        repeat = len(list(run))
        layers.append(({"repeat": repeat} if repeat > 1 else {}) | _write(layer))
    return _write(spec) | {"layers": layers}


def _write(value: Any) -> Any:
    if not is_dataclass(value):
        return value
    pairs = ((field, getattr(value, field.name)) for field in fields(value))
    return {field.name: _write(inner) for field, inner in pairs if inner != field.default}


def _read(value: Any, types: tuple[Any, ...], path: str) -> Any:
    """Builds what it can. `check_spec` then names any value of the wrong type."""
    kind = types[0]
    if isinstance(value, list) and get_origin(kind) is tuple:
        return _read_layers(value, path) if LayerSpec in get_args(kind) else tuple(value)
    if not (isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind)):
        return value
    if kind is AttentionSpec and "key_dim" in value:
        kind = DeltaSpec
    elif kind is AttentionSpec and "taps" in value:
        kind = ConvSpec
    known = field_types(kind)
    for key in value:
        if key not in known:
            close = difflib.get_close_matches(key[:60], known, n=1)
            remedy = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
            raise InputError(f"The model's {path} has no field {key!r:.60}. {remedy}")
    for field in fields(kind):
        if field.default is MISSING and field.name not in value:
            raise InputError(f"The model's {path} lacks {field.name}. Add it.")
    return kind(**{key: _read(inner, known[key], f"{path}.{key}") for key, inner in value.items()})


def _read_layers(entries: list[Any], path: str) -> tuple[Any, ...]:
    layers: list[Any] = []
    for index, entry in enumerate(entries):
        repeat = entry.pop("repeat", 1) if isinstance(entry, dict) else 1
        if type(repeat) is not int or not 1 <= repeat <= MAX_LAYERS - len(layers):
            raise InputError(
                f"The model's {path}[{index}].repeat is {repeat!r:.60}, but must be a whole "
                f"number from 1 up, and a model has at most {MAX_LAYERS:,} layers."
            )
        layers += [_read(entry, (LayerSpec,), f"{path}[{index}]")] * repeat
    return tuple(layers)
