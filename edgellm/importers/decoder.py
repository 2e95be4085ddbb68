"""The parts of config.json that most families share, and their usual tensor names.

A family starts from these and replaces what differs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from edgellm.importers.mapping import Names, Stored, in_layers
from edgellm.importers.rope import LAYER_TYPES, read_rope, usable_context
from edgellm.importers.settings import Settings
from edgellm.spec import (
    Activation,
    AttentionSpec,
    FfnSpec,
    LayerSpec,
    MixerSpec,
    ModelSpec,
    NormSpec,
)
from edgellm.spec_check import MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_VOCAB, MAX_WIDTH

ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "relu2": "relu2",
}
NO_EXPERTS = "edgellm does not run mixture-of-experts layers. Use a dense model"
EXPERT_SETTINGS = (
    *("*expert*", "*moe_*", "*router*", "routed_*", "*aux*", "*topk_*", "n_group", "ep_size"),
    *("scoring_func", "decoder_sparse_step"),
)


def layer_names(names: Names) -> dict[str, str]:
    return in_layers("model.layers", names)


NAMES: dict[str, str] = {
    "embed": "model.embed_tokens",
    "final_norm": "model.norm",
    "head": "lm_head",
} | layer_names(
    {
        "mixer_norm": "input_layernorm",
        "attn.q": "self_attn.q_proj",
        "attn.k": "self_attn.k_proj",
        "attn.v": "self_attn.v_proj",
        "attn.q_norm": "self_attn.q_norm",
        "attn.k_norm": "self_attn.k_norm",
        "attn.out": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "ffn.gate": "mlp.gate_proj",
        "ffn.up": "mlp.up_proj",
        "ffn.down": "mlp.down_proj",
    }
)


@dataclass(frozen=True)
class Family:
    read_spec: Callable[[Settings], ModelSpec]
    names: Names = field(default_factory=NAMES.copy)
    # Rearranges the stored tensors, where the checkpoint's layout is not the spec's.
    prepare: Callable[[Settings, Stored], Stored] = lambda config, stored: stored
    other_names: Names = field(default_factory=dict)  # tried where the usual name is absent
    harmless: tuple[str, ...] = ()  # patterns of tensors that may go unused
    transposed: tuple[str, ...] = ()  # how the names end of matrices stored as [inputs, outputs]


def n_layers(config: Settings) -> int:
    return config.size("num_hidden_layers", limit=MAX_LAYERS)


def dim(config: Settings) -> int:
    return config.size("hidden_size", limit=MAX_WIDTH)


def norm(config: Settings) -> NormSpec:
    return NormSpec(eps=config.number("rms_norm_eps", 1e-6))


def heads(config: Settings) -> AttentionSpec:
    """Grouped-query attention with `attention_bias` on all four projections, and no RoPE yet."""
    n_heads = config.size("num_attention_heads", limit=MAX_HEADS)
    bias = config.flag("attention_bias")
    return AttentionSpec(
        n_heads=n_heads,
        n_kv_heads=config.size("num_key_value_heads", n_heads, MAX_HEADS),
        head_dim=config.size("head_dim", dim(config) // n_heads, MAX_HEAD_DIM),
        rope=None,
        qkv_bias=bias,
        out_bias=bias,
    )


def full_heads(config: Settings) -> AttentionSpec:
    """For families in which every head has its own keys and values, and no setting says so."""
    n_heads = config.size("num_attention_heads", limit=MAX_HEADS)
    if dim(config) % n_heads:
        config.refuse("num_attention_heads", f"it must divide the width, {dim(config)}. Correct it")
    return AttentionSpec(
        n_heads=n_heads, n_kv_heads=n_heads, head_dim=dim(config) // n_heads, rope=None
    )


def attention(config: Settings, *, partial_rotary: bool = False) -> AttentionSpec:
    plain = heads(config)
    return replace(plain, rope=read_rope(config, plain.head_dim, partial=partial_rotary))


def ffn(config: Settings, activation_key: str = "hidden_act") -> FfnSpec:
    return FfnSpec(
        width=config.size("intermediate_size", limit=MAX_WIDTH),
        activation=config.choice(activation_key, ACTIVATIONS, "silu"),
        bias=config.flag("mlp_bias"),
    )


def sliding_layers(config: Settings, default: Callable[[int], bool]) -> list[bool]:
    """Whether each layer slides: from `layer_types`, or else by the family's rule on its index."""
    if "layer_types" not in config:
        return [default(index) for index in range(n_layers(config))]
    return config.choices("layer_types", n_layers(config), LAYER_TYPES)


def windows(config: Settings, default: Callable[[int], bool]) -> list[int | None]:
    config.ignore("sliding_window")
    return [
        config.size("sliding_window") if slides else None
        for slides in sliding_layers(config, default)
    ]


def require_dense(config: Settings, n_leading_dense: int) -> None:
    """For families whose later layers are usually experts. `mlp_layer_types` has the last word."""
    key, dense = "first_k_dense_replace", n_leading_dense >= n_layers(config)
    if "mlp_layer_types" in config:
        key = "mlp_layer_types"
        dense = all(config.choices(key, n_layers(config), {"dense": True, "sparse": False}))
    if not dense:
        config.refuse(key, NO_EXPERTS)
    config.ignore_matching(*EXPERT_SETTINGS)


def layers(config: Settings, mixers: Iterable[MixerSpec], **changes: Any) -> list[LayerSpec]:
    """Llama's layer around each mixer. `changes` replace fields of `LayerSpec`."""
    common: dict[str, Any] = {"ffn": ffn(config), "norm": norm(config)} | changes
    return [LayerSpec(mixer=mixer, **common) for mixer in mixers]


def model(config: Settings, layers: Iterable[LayerSpec]) -> ModelSpec:
    stack = tuple(layers)
    return ModelSpec(
        vocab_size=config.size("vocab_size", limit=MAX_VOCAB),
        dim=dim(config),
        layers=stack,
        max_context=usable_context(config),
        tied_head=config.flag("tie_word_embeddings"),
        final_norm=stack[0].norm,
    )
