"""GPT-NeoX, as in Pythia: LayerNorm, partial rotary, and an FFN beside the attention."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.families import bloom
from edgellm.importers.mapping import in_layers
from edgellm.importers.rope import read_rope
from edgellm.importers.settings import Settings
from edgellm.spec import FfnSpec, LayerSpec, ModelSpec, NormSpec
from edgellm.spec_check import MAX_WIDTH


def read_spec(config: Settings) -> ModelSpec:
    config.alias(partial_rotary_factor="rotary_pct", rope_theta="rotary_emb_base")
    config.assume(max_position_embeddings=2048, partial_rotary_factor=0.25)
    plain, bias = decoder.full_heads(config), config.flag("attention_bias", True)
    rope = read_rope(config, plain.head_dim, partial=True)
    layer = LayerSpec(
        mixer=replace(plain, rope=rope, qkv_bias=bias, out_bias=bias),
        ffn=FfnSpec(
            width=config.size("intermediate_size", limit=MAX_WIDTH),
            activation=config.choice("hidden_act", decoder.ACTIVATIONS, "gelu"),
            gated=False,
            bias=True,
        ),
        norm=NormSpec(kind="layer", eps=config.number("layer_norm_eps", 1e-5), bias=True),
        parallel=config.flag("use_parallel_residual", True),
    )
    return decoder.model(config, [layer] * decoder.n_layers(config))


_NAMES = {
    "embed": "gpt_neox.embed_in",
    "final_norm": "gpt_neox.final_layer_norm",
    "head": "embed_out",
} | in_layers(
    "gpt_neox.layers",
    {
        "mixer_norm": "input_layernorm",
        **dict.fromkeys(("attn.q", "attn.k", "attn.v"), "attention.query_key_value"),
        "attn.out": "attention.dense",
        "ffn_norm": "post_attention_layernorm",
        "ffn.up": "mlp.dense_h_to_4h",
        "ffn.down": "mlp.dense_4h_to_h",
    },
)
FAMILY = decoder.Family(
    read_spec,
    _NAMES,
    bloom.prepare,
    other_names={"head": "lm_head"},
    harmless=("*.attention.bias", "*.attention.masked_bias"),  # the causal mask
)
