"""The rules that a spec must obey, and the limits on its sizes."""

import math
import reprlib
from collections.abc import Iterator
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from edgellm.errors import InputError
from edgellm.spec import AttentionSpec, DeltaSpec, ModelSpec, RopeSpec
from edgellm.tensors import layer_shapes

MAX_LAYERS = 1024
MAX_HEADS = 1024
MAX_HEAD_DIM = 1024
MAX_WIDTH = 65536
MAX_VOCAB = 1 << 21
MAX_CONTEXT = (1 << 31) - 1
MAX_TAPS = 64

# Every whole number in a spec is a size from 1 to MAX_CONTEXT, unless it is listed here.
_RANGES = {
    **dict.fromkeys(("n_heads", "n_kv_heads", "n_v_heads", "n_key_heads"), (1, MAX_HEADS)),
    **dict.fromkeys(("head_dim", "v_head_dim", "rope_dim", "dims"), (1, MAX_HEAD_DIM)),
    **dict.fromkeys(("dim", "width", "kv_rank", "q_rank", "mask_size"), (1, MAX_WIDTH)),
    "vocab_size": (1, MAX_VOCAB),
    **dict.fromkeys(("pool_width", "n_choices", "n_tags"), (1, MAX_WIDTH)),
    "features": (1, 16),  # more rows could overflow their sum
    "taps": (1, MAX_TAPS),
    **dict.fromkeys(("weights_from", "cache_from"), (0, MAX_LAYERS)),
    **dict.fromkeys(("key_dim", "value_dim"), (1, MAX_HEAD_DIM)),
    "original_context": (0, MAX_CONTEXT),
}
# Every other number is positive, and float32 can hold it.
_SMALLEST, _LARGEST = 1e-30, 1e30


def check_spec(spec: ModelSpec) -> None:
    """Raise InputError for the first mistake, named by its path, such as `layers[2].ffn.width`."""
    if problem := next(_problems(spec), None):
        raise InputError(f"The model's {problem}.")


@cache
def field_types(kind: type) -> dict[str, tuple[Any, ...]]:
    """For each field of a spec class, the types that it may take."""
    return {
        name: get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        for name, hint in get_type_hints(kind).items()
    }


def _problems(spec: ModelSpec) -> Iterator[str]:
    """Only the first is meaningful: each rule relies on those before it."""
    yield from _value_problems(spec, (ModelSpec,), "spec")
    if spec.encoder and spec.embed_scale != 1:
        yield "spec.embed_scale must be 1 in an encoder"
    if spec.encoder and (spec.learned_positions or any(layer.side for layer in spec.layers)):
        yield "spec.encoder cannot go with learned_positions or a layer's side"
    if spec.final_norm is None and not spec.layers[-1].norm_after:
        yield "spec.final_norm may be null only if the last layer has norm_after"
    for index, layer in enumerate(spec.layers):
        path = f"spec.layers[{index}]"
        if layer.norm_after and layer.parallel:
            yield f"{path} cannot have both norm_after and parallel"
        if spec.pooling and (spec.encoder or getattr(layer.mixer, "causal", True)):
            yield f"{path}.mixer must be attention that is not causal, with pooling and no encoder"
        if isinstance(layer.mixer, DeltaSpec):
            yield from (f"{path}.mixer.{text}" for text in _delta_problems(layer.mixer))
        yield from (f"{path}.mixer.{text}" for text in _sharing_problems(spec, index))
        if isinstance(layer.mixer, AttentionSpec):
            yield from (f"{path}.mixer.{text}" for text in _attention_problems(layer.mixer))
        if layer.ffn.taps > 1 and not (spec.encoder and layer.ffn.taps % 2):
            yield f"{path}.ffn.taps is {layer.ffn.taps}, but must be 1, or odd in an encoder"
        if spec.encoder and (not isinstance(layer.mixer, AttentionSpec) or layer.mixer.causal):
            yield f"{path}.mixer must be attention that is not causal, since this is an encoder"
        if (owner := layer.weights_from) is None:
            continue
        if owner >= index or spec.layers[owner].weights_from is not None:
            yield f"{path}.weights_from is {owner}, but must be an earlier layer that has weights"
        needs, has = layer_shapes(layer, spec.dim), layer_shapes(spec.layers[owner], spec.dim)
        for name, shape in needs.items():
            if has.get(name) != shape:
                yield (
                    f"{path}.weights_from is {owner}, but that layer has no {name} of shape "
                    f"{list(shape)}. Give the two layers the same sizes"
                )


def _value_problems(value: Any, types: tuple[Any, ...], path: str) -> Iterator[str]:
    if value is None and NoneType in types:
        return
    if wanted := _unmet(value, types, path.rpartition(".")[2]):
        yield f"{path} is {reprlib.repr(value)}, but must be {wanted}"
    elif is_dataclass(value):
        for name, inner in field_types(value.__class__).items():
            yield from _value_problems(getattr(value, name), inner, f"{path}.{name}")
    elif isinstance(value, tuple):
        if not 1 <= len(value) <= MAX_LAYERS:
            yield f"{path} has {len(value):,} entries, but must have from 1 to {MAX_LAYERS:,}"
        for index, item in enumerate(value):
            if index == 0 or item is not value[index - 1]:  # a repeated layer is checked once
                yield from _value_problems(item, get_args(types[0])[:1], f"{path}[{index}]")


def _unmet(value: Any, types: tuple[Any, ...], name: str) -> str | None:
    """What the field's value must be, if it is not."""
    first = types[0]
    if first is float:
        met, wanted = is_positive_number(value), f"a number from {_SMALLEST} to {_LARGEST}"
    elif first is int:
        low, high = _RANGES.get(name, (1, MAX_CONTEXT))
        met = type(value) is int and low <= value <= high
        wanted = f"a whole number from {low} to {high:,}"
    elif first is bool:
        met, wanted = isinstance(value, bool), "true or false"
    elif get_origin(first) is tuple:
        met, wanted = isinstance(value, tuple), "a tuple"
    elif get_origin(first) is Literal:
        met, wanted = value in get_args(first), f"one of {', '.join(get_args(first))}"
    else:
        met, wanted = type(value) in types, f"a {first.__name__}"
    return None if met else wanted


def is_positive_number(value: Any) -> bool:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    return number and _SMALLEST <= value <= _LARGEST


def _delta_problems(spec: DeltaSpec) -> Iterator[str]:
    if spec.n_heads % spec.n_key_heads:
        yield f"n_key_heads is {spec.n_key_heads}, but must divide n_heads, which is {spec.n_heads}"
    if (width := 2 * spec.n_key_heads * spec.key_dim + spec.n_heads * spec.value_dim) > MAX_WIDTH:
        yield f"q, k and v are {width:,} wide together, but the limit is {MAX_WIDTH:,}"


def _sharing_problems(model: ModelSpec, index: int) -> Iterator[str]:
    def cache(spec: AttentionSpec) -> object:
        heads = spec.n_kv_heads, spec.head_dim, spec.v_heads, spec.v_dim
        return heads, spec.window, spec.causal, spec.latent

    own = model.layers[index].mixer
    if not isinstance(own, AttentionSpec) or own.cache_from is None:
        return
    other = model.layers[own.cache_from].mixer if own.cache_from < index else None
    if not isinstance(other, AttentionSpec) or other.cache_from is not None:
        yield f"cache_from is {own.cache_from}, but must be an earlier layer that has a cache"
    elif own.latent or cache(own) != cache(other):
        yield (
            f"cache_from is {own.cache_from}, so the two layers need the same window and the same "
            "heads of keys and values, and neither may have a latent"
        )


def _attention_problems(spec: AttentionSpec) -> Iterator[str]:
    if spec.v_norm and spec.latent:
        yield "v_norm cannot be used in latent attention. Remove it"
    for name, count in (("n_kv_heads", spec.n_kv_heads), ("n_v_heads", spec.v_heads)):
        if spec.n_heads % count:
            yield f"{name} is {count}, but must divide n_heads, which is {spec.n_heads}"
    if (width := spec.n_heads * max(spec.head_dim, spec.v_dim)) > MAX_WIDTH:
        yield f"n_heads times the head size is {width:,}, but the limit is {MAX_WIDTH:,}"
    if spec.qk_norm_after_rope and spec.qk_norm is None:
        yield "qk_norm_after_rope is set, but there is no qk_norm. Add one"
    if latent := spec.latent:
        if latent.rope_dim >= spec.head_dim:
            yield f"latent.rope_dim is {latent.rope_dim}, but must be below head_dim"
        if spec.n_kv_heads != spec.n_heads or spec.v_heads != spec.n_heads:
            yield "n_kv_heads and n_v_heads must equal n_heads in latent attention"
        if spec.qk_norm and spec.rope and not spec.qk_norm_after_rope:
            yield "qk_norm can only follow RoPE in latent attention. Set qk_norm_after_rope"
    if spec.rope:
        yield from _rope_problems(spec.rope, latent.rope_dim if latent else spec.head_dim, "rope")
    if spec.indexer and spec.indexer.rope:
        yield from _rope_problems(spec.indexer.rope, spec.indexer.head_dim, "indexer.rope")


def _rope_problems(rope: RopeSpec, head_dim: int, path: str) -> Iterator[str]:
    dims = rope.dims or head_dim
    if dims % 2 or dims > head_dim:
        yield f"{path}.dims is {dims}, but must be even and at most the head's {head_dim}"
    if rope.divisors is not None and len(rope.divisors) != dims // 2:
        yield f"{path}.divisors has {len(rope.divisors)} entries, but must have {dims // 2}"
    if rope.base <= 1 or math.isclose(rope.base, 1):
        yield f"{path}.base is {rope.base}, but must be above 1"
    if scaling := rope.scaling:
        if scaling.kind != "linear" and not scaling.original_context:
            yield f"{path}.scaling.original_context must be given for {scaling.kind} scaling"
        if scaling.kind == "llama3" and scaling.high_freq_factor <= scaling.low_freq_factor:
            yield f"{path}.scaling.high_freq_factor must be above low_freq_factor"
