"""GPT-Neo, as in TinyStories: GPT-2 with local layers, and with scores that are not scaled."""

from contextlib import suppress
from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.families import gpt2
from edgellm.importers.mapping import in_layers
from edgellm.importers.settings import Settings
from edgellm.spec import ModelSpec

_SLIDES = {"global": False, "local": True}


def read_spec(config: Settings) -> ModelSpec:
    config.alias(num_attention_heads="num_heads", num_hidden_layers="num_layers")
    config.assume(max_position_embeddings=2048, attention_types=[[["global", "local"], 12]])
    mixer, window = replace(gpt2.heads(config), scale=1.0), config.size("window_size", 256)
    mixers = [replace(mixer, window=window if slides else None) for slides in _sliding(config)]
    return gpt2.stack(config, mixers)


def _sliding(config: Settings) -> list[bool]:
    """`attention_types` holds patterns and their repeats. `attention_layers` spells them out."""
    n_layers, runs = decoder.n_layers(config), config.raw("attention_types")
    if "attention_layers" in config:
        return config.choices("attention_layers", n_layers, _SLIDES)
    slides = []
    with suppress(TypeError, ValueError, KeyError):
        if sum(len(kinds) * repeats for kinds, repeats in runs) == n_layers:
            kept = [kinds * repeats for kinds, repeats in runs if 0 <= repeats <= n_layers]
            slides = [_SLIDES[kind] for kinds in kept for kind in kinds]
    if len(slides) != n_layers:
        config.refuse("attention_types", f"it must make {n_layers} global or local layers. Fix it")
    return slides


_ATTENTION_NAMES = {f"attn.{x}": f"attn.attention.{x}_proj" for x in ("q", "k", "v", "out")}
FAMILY = decoder.Family(
    read_spec,
    gpt2.SHARED_NAMES | in_layers("transformer.h", _ATTENTION_NAMES),
    harmless=("*.attention.bias", "*.attention.masked_bias"),  # the causal mask
)
