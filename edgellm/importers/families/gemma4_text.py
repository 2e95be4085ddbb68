"""Gemma 4, text only: an embedding for each layer, shared caches, and heads of two sizes."""

import re
from dataclasses import replace

import numpy as np

from edgellm.errors import InputError
from edgellm.importers import decoder
from edgellm.importers.families import gemma2
from edgellm.importers.mapping import Stored
from edgellm.importers.rope import LAYER_TYPES, read_rope
from edgellm.importers.settings import Settings
from edgellm.model import StoredTensor
from edgellm.spec import AttentionSpec, LayerSpec, ModelSpec, SideSpec
from edgellm.spec_check import MAX_HEAD_DIM, MAX_HEADS

_ROPES = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e6,
    },
}
_CACHE_WRITERS = re.compile(r"model\.layers\.(\d+)\.self_attn\.[kv]_(proj|norm)\.")


def read_spec(config: Settings) -> ModelSpec:
    config.assume(
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=131072,
        sliding_window=512,
        hidden_activation="gelu_pytorch_tanh",
        tie_word_embeddings=True,
    )
    if config.flag("enable_moe_block"):
        config.refuse("enable_moe_block", decoder.NO_EXPERTS)
    config.ignore_matching(*decoder.EXPERT_SETTINGS)
    if config.raw("use_bidirectional_attention") == "vision":  # text stays causal
        config.drop("use_bidirectional_attention")
    norm, ffn = decoder.norm(config), decoder.ffn(config, "hidden_activation")
    wide = replace(ffn, width=ffn.width * (2 if config.flag("use_double_wide_mlp") else 1))
    side = None
    if width := config.count("hidden_size_per_layer_input", 256):
        side = SideSpec(width=width, activation=ffn.activation, norm=norm)
        config.require("vocab_size_per_layer_input", config.size("vocab_size"))
    config.ignore("vocab_size_per_layer_input")
    layers = [
        LayerSpec(
            mixer=mixer,
            ffn=ffn if mixer.cache_from is None else wide,
            norm=norm,
            post_norm=norm,
            side=side,
            scaled_output=True,
        )
        for mixer in _sharing(config, _mixers(config))
    ]
    return replace(
        decoder.model(config, layers),
        embed_scale=decoder.dim(config) ** 0.5,
        logit_softcap=config.optional_number("final_logit_softcapping"),
    )


def _windows(config: Settings) -> list[int | None]:
    """The last layer is a full one, whatever the settings say."""
    return [*decoder.windows(config, lambda index: (index + 1) % 6 != 0)[:-1], None]


def _mixers(config: Settings) -> list[AttentionSpec]:
    norm, plain = decoder.norm(config), decoder.heads(config)
    if "rope_parameters" not in config:
        config.drop("rope_parameters")
    config.assume(rope_parameters=_ROPES)
    ropes = {s: config.section("rope_parameters").section(kind) for kind, s in LAYER_TYPES.items()}
    mixers = []
    for index, window in enumerate(_windows(config)):
        n_kv_heads, head_dim = _head_shape(config, plain, index, slides=bool(window))
        rope = read_rope(config, head_dim, ropes[bool(window)])
        sized = replace(plain, n_kv_heads=n_kv_heads, head_dim=head_dim, rope=rope, window=window)
        mixers.append(replace(sized, scale=1.0, qk_norm=norm, v_norm=norm))
    if not any(mixer.window for mixer in mixers):
        ropes[True].ignore_matching("*")
    return mixers


def _head_shape(
    config: Settings, plain: AttentionSpec, index: int, slides: bool
) -> tuple[int, int]:
    """Newer configs list what differs in each layer, and older ones what does in the full ones."""
    n_kv_heads, head_dim = plain.n_kv_heads, plain.head_dim
    global_dim = config.size("global_head_dim", 512, MAX_HEAD_DIM)
    global_heads = config.size("num_global_key_value_heads", n_kv_heads, MAX_HEADS)
    keys_are_values = config.flag("attention_k_eq_v")
    if "per_layer_config" in config:
        listed = config.section("per_layer_config")
        spellings = (str(index).zfill(digits) for digits in range(1, 5))
        own = listed.section(next((key for key in spellings if key in listed), str(index)))
        return (
            own.size("num_key_value_heads", n_kv_heads, MAX_HEADS),
            own.size("head_dim", head_dim, MAX_HEAD_DIM),
        )
    if slides:
        return n_kv_heads, head_dim
    return global_heads if keys_are_values else n_kv_heads, global_dim


def _n_own_caches(config: Settings) -> int:
    return decoder.n_layers(config) - config.count("num_kv_shared_layers", 0)


def _sharing(config: Settings, mixers: list[AttentionSpec]) -> list[AttentionSpec]:
    """The last layers read the cache of the last earlier layer of their type."""
    n_own = max(_n_own_caches(config), 0)
    owners = {mixer.window: index for index, mixer in enumerate(mixers[:n_own])}
    if any(mixer.window not in owners for mixer in mixers):
        config.refuse("num_kv_shared_layers", "no earlier layer has a cache for some. Lower it")
    return mixers[:n_own] + [replace(m, cache_from=owners[m.window]) for m in mixers[n_own:]]


def prepare(config: Settings, stored: Stored) -> Stored:
    """Gives each layer its share of the tensors that serve them all."""
    n_own, layers = _n_own_caches(config), read_spec(config).layers
    stored = {
        name: tensor
        for name, tensor in stored.items()
        if not ((found := _CACHE_WRITERS.match(name)) and int(found[1]) >= n_own)
    }
    if side := layers[0].side:
        stored |= _side_tensors(stored, len(layers), side.width)
    for index, layer in enumerate(layers[:n_own]):
        mixer, prefix = layer.mixer, f"model.layers.{index}.self_attn"
        assert isinstance(mixer, AttentionSpec)
        stored[f"{prefix}.v_norm.weight"] = _ones(mixer.head_dim)  # that norm has no weight
        for part in ("weight", "bias") if config.flag("attention_k_eq_v") else ():
            if not mixer.window and (keys := stored.get(f"{prefix}.k_proj.{part}")):
                stored[f"{prefix}.v_proj.{part}"] = keys
    return stored


def _side_tensors(stored: Stored, n_layers: int, width: int) -> Stored:
    """It takes the shared ones out of `stored`."""

    def take(name: str, axis: int, size: int) -> StoredTensor:
        tensor = stored.pop(f"model.{name}.weight", None)
        if tensor is None or tensor.shape[axis:][:1] != (size,):
            raise InputError(
                f"The tensor model.{name}.weight is missing, or does not have {size:,} entries "
                f"along axis {axis}. Check that the settings belong to these weights."
            )
        return tensor

    embed = take("embed_tokens_per_layer", 1, n_layers * width)
    project = take("per_layer_model_projection", 0, n_layers * width)
    norm, tensors = take("per_layer_projection_norm", 0, width), {}
    for index in range(n_layers):
        own, prefix = slice(index * width, (index + 1) * width), f"model.layers.{index}.side"
        tensors[f"{prefix}.embed.weight"] = embed.part(1, own)
        tensors[f"{prefix}.project.weight"] = project.part(0, own)
        tensors[f"{prefix}.norm.weight"] = norm
    return tensors


def _ones(size: int) -> StoredTensor:
    return StoredTensor("ones", "no file", (size,), lambda: np.ones(size, np.float32))


_NAMES = {
    "attn.v_norm": "self_attn.v_norm",
    **{name: name for name in ("side.embed", "side.project", "side.norm")},
    "side.gate": "per_layer_input_gate",
    "side.out": "per_layer_projection",
    "side.post_norm": "post_per_layer_input_norm",
    "output_scale": "layer_scalar",
}
FAMILY = decoder.Family(read_spec, gemma2.NAMES | decoder.layer_names(_NAMES), prepare)
