"""BLOOM: ALiBi, LayerNorm and biases throughout, and a norm on the embedding."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.mapping import Stored, by_role, in_layers
from edgellm.importers.settings import Settings
from edgellm.spec import FfnSpec, LayerSpec, ModelSpec, NormSpec


def read_spec(config: Settings) -> ModelSpec:
    config.alias(
        hidden_size="n_embed",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
        max_position_embeddings="seq_length",
    )
    config.assume(max_position_embeddings=2048, tie_word_embeddings=True)
    config.require("apply_residual_connection_post_layernorm", False)
    # Switches of the code that trained it.
    config.ignore_matching("*_fusion", "*_in_fp32", "skip_bias_add*", "offset_alibi")
    norm = NormSpec(kind="layer", eps=config.number("layer_norm_epsilon", 1e-5), bias=True)
    width = config.size("n_inner", 4 * decoder.dim(config))
    layer = LayerSpec(
        mixer=replace(decoder.heads(config), alibi_max_bias=8.0, qkv_bias=True, out_bias=True),
        ffn=FfnSpec(width=width, activation="gelu_tanh", gated=False, bias=True),
        norm=norm,
    )
    return replace(decoder.model(config, [layer] * decoder.n_layers(config)), embed_norm=norm)


def prepare(config: Settings, stored: Stored) -> Stored:
    """The fused rows are each head's query, key and value in turn. Put all queries first."""
    n_heads = config.size("num_attention_heads")
    return {n: by_role(t, n_heads, 3) if ".query_key_value." in n else t for n, t in stored.items()}


_NAMES = {
    "embed": "transformer.word_embeddings",
    "embed_norm": "transformer.word_embeddings_layernorm",
    "final_norm": "transformer.ln_f",
    "head": "lm_head",
} | in_layers(
    "transformer.h",
    {
        "mixer_norm": "input_layernorm",
        **dict.fromkeys(("attn.q", "attn.k", "attn.v"), "self_attention.query_key_value"),
        "attn.out": "self_attention.dense",
        "ffn_norm": "post_attention_layernorm",
        "ffn.up": "mlp.dense_h_to_4h",
        "ffn.down": "mlp.dense_4h_to_h",
    },
)
FAMILY = decoder.Family(read_spec, _NAMES, prepare)
