"""RoPE settings in config.json, as versions 4 and 5 of transformers spell them."""

import math
from collections.abc import Callable
from dataclasses import replace

from edgellm.importers.settings import Settings
from edgellm.spec import RopeScaling, RopeSpec

LAYER_TYPES = {"full_attention": False, "sliding_attention": True}  # whether the layer slides
STILL = 1e30  # a divisor that stops a pair from rotating
_SHARE = "partial_rotary_factor"


def rope_section(config: Settings) -> Settings:
    """Version 4's `rope_scaling` or version 5's `rope_parameters`. As upstream, the first wins."""
    config.ignore("rope_parameters")
    return config.section("rope_scaling" if config.raw("rope_scaling") else "rope_parameters")


def read_rope(
    config: Settings,
    head_dim: int,
    section: Settings | None = None,
    *,
    base_key: str = "rope_theta",
    partial: bool = False,
) -> RopeSpec:
    """`section` holds one kind of layer's settings; `config` holds what they leave out.

    `partial` says that the family can rotate only the start of each head.
    """
    section = section or rope_section(config)
    section.ignore("type")
    stretch = section.choice("rope_type" if "rope_type" in section else "type", _TYPES, "default")
    share = section.number(_SHARE, config.number(_SHARE, 1.0))
    dims = int(head_dim * share)
    if share != 1 and not (2 <= dims < head_dim and (partial or stretch is _proportional)):
        owner = section if _SHARE in section else config
        owner.refuse(_SHARE, f"this family cannot rotate {dims} of a head's {head_dim} dimensions")
    base = section.number("rope_theta", config.number(base_key, 10000.0))
    if stretch is _proportional:
        return _proportional(RopeSpec(base=base, dims=dims), section, config, head_dim)
    return stretch(RopeSpec(base=base, dims=None if share == 1 else dims), section, config, dims)


def ropes_by_layer_type(
    config: Settings, head_dim: int, *, partial: bool = False
) -> dict[bool, RopeSpec]:
    """For layers that slide (True) and that do not, from `rope_parameters` nested by type."""
    nested = config.section("rope_parameters")
    return {
        slides: read_rope(config, head_dim, nested.section(kind), partial=partial)
        for kind, slides in LAYER_TYPES.items()
    }


def yarn_gain(factor: float, weight: float = 1.0) -> float:
    """YaRN's correction to the attention temperature (Peng et al. 2023, section 3.4)."""
    return 1.0 + 0.1 * weight * math.log(max(factor, 1.0))


def usable_context(config: Settings) -> int:
    """LongRoPE changes every frequency once a text outgrows the original length: it ends there."""
    section = rope_section(config)
    if section.raw("rope_type", section.raw("type")) in ("longrope", "su"):
        return _original_context(section, config)
    return config.size("max_position_embeddings")


def _original_context(section: Settings, config: Settings) -> int:
    key = "original_max_position_embeddings"
    return config.size(key, section.size(key, config.size("max_position_embeddings")))


def _stretch(section: Settings, config: Settings) -> float:
    ratio = config.size("max_position_embeddings") / _original_context(section, config)
    return section.number("factor", ratio)


def _default(rope: RopeSpec, section: Settings, config: Settings, dims: int) -> RopeSpec:
    section.require("factor", 1)
    section.ignore("original_max_position_embeddings")
    return rope


def _linear(rope: RopeSpec, section: Settings, config: Settings, dims: int) -> RopeSpec:
    section.ignore("original_max_position_embeddings")
    return replace(rope, scaling=RopeScaling(kind="linear", factor=section.number("factor")))


def _proportional(rope: RopeSpec, section: Settings, config: Settings, head_dim: int) -> RopeSpec:
    """Pairs and frequencies are those of the whole head, but the slowest pairs stand still."""
    rotary = (rope.dims or head_dim) // 2
    divisors = (section.number("factor", 1.0),) * rotary + (STILL,) * (head_dim // 2 - rotary)
    return replace(rope, dims=None, divisors=divisors)


def _llama3(rope: RopeSpec, section: Settings, config: Settings, dims: int) -> RopeSpec:
    scaling = RopeScaling(
        kind="llama3",
        factor=section.number("factor"),
        original_context=_original_context(section, config),
        low_freq_factor=section.number("low_freq_factor"),
        high_freq_factor=section.number("high_freq_factor"),
    )
    return replace(rope, scaling=scaling)


def _yarn(rope: RopeSpec, section: Settings, config: Settings, dims: int) -> RopeSpec:
    factor = _stretch(section, config)
    gain = yarn_gain(factor)
    above, below = section.raw("mscale"), section.raw("mscale_all_dim")
    if above and below:
        gain = yarn_gain(factor, section.number("mscale"))
        gain /= yarn_gain(factor, section.number("mscale_all_dim"))
    section.ignore("finetuned")
    scaling = RopeScaling(
        kind="yarn",
        factor=factor,
        original_context=_original_context(section, config),
        beta_fast=section.number("beta_fast", 32.0),
        beta_slow=section.number("beta_slow", 1.0),
        truncate=section.flag("truncate", True),
    )
    return replace(rope, scaling=scaling, gain=section.number("attention_factor", gain))


def longrope_gain(factor: float, original_context: int) -> float:
    return math.sqrt(1 + math.log(max(factor, 1.0)) / math.log(max(original_context, 2)))


def _longrope(rope: RopeSpec, section: Settings, config: Settings, dims: int) -> RopeSpec:
    gain = longrope_gain(_stretch(section, config), _original_context(section, config))
    section.ignore("long_factor")  # applies only beyond usable_context()
    return replace(
        rope,
        divisors=tuple(section.numbers("short_factor", dims // 2)),
        gain=section.number("attention_factor", gain),
    )


_TYPES: dict[str, Callable[[RopeSpec, Settings, Settings, int], RopeSpec]] = {
    "default": _default,
    "linear": _linear,
    "proportional": _proportional,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "su": _longrope,
}
