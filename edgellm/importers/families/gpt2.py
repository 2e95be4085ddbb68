"""GPT-2: learned positions, LayerNorm and biases throughout, and matrices stored transposed."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.mapping import in_layers
from edgellm.importers.settings import Settings
from edgellm.spec import AttentionSpec, FfnSpec, LayerSpec, ModelSpec, NormSpec
from edgellm.spec_check import MAX_WIDTH

_TRANSPOSED = (".c_attn.weight", ".c_proj.weight", ".c_fc.weight")


def read_spec(config: Settings) -> ModelSpec:
    config.alias(
        hidden_size="n_embd",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
        max_position_embeddings="n_positions",
        intermediate_size="n_inner",
    )
    config.assume(max_position_embeddings=1024)
    # The first is unused, and the second changes only how float16 rounds.
    config.ignore("n_ctx", "reorder_and_upcast_attn", "n_special", "predict_special_tokens")
    mixer = replace(heads(config), qkv_bias=True)
    scale = mixer.head_dim**-0.5 if config.flag("scale_attn_weights", True) else 1.0
    by_layer = config.flag("scale_attn_by_inverse_layer_idx")
    divisors = [index + 1 if by_layer else 1 for index in range(decoder.n_layers(config))]
    return stack(config, [replace(mixer, scale=scale / divisor) for divisor in divisors])


def heads(config: Settings) -> AttentionSpec:
    return replace(decoder.full_heads(config), out_bias=True)


def stack(config: Settings, mixers: list[AttentionSpec]) -> ModelSpec:
    config.assume(tie_word_embeddings=True)
    config.ignore_matching("summary_*")  # of a head for classification
    norm = NormSpec(kind="layer", eps=config.number("layer_norm_epsilon", 1e-5), bias=True)
    ffn = FfnSpec(
        width=config.size("intermediate_size", 4 * decoder.dim(config), MAX_WIDTH),
        activation=config.choice("activation_function", decoder.ACTIVATIONS, "gelu_new"),
        gated=False,
        bias=True,
    )
    layers = [LayerSpec(mixer=mixer, ffn=ffn, norm=norm) for mixer in mixers]
    return replace(decoder.model(config, layers), learned_positions=True)


SHARED_NAMES = {
    "embed": "transformer.wte",
    "position_embed": "transformer.wpe",
    "final_norm": "transformer.ln_f",
    "head": "lm_head",
} | in_layers(
    "transformer.h",
    {"mixer_norm": "ln_1", "ffn_norm": "ln_2", "ffn.up": "mlp.c_fc", "ffn.down": "mlp.c_proj"},
)
_ATTENTION_NAMES = {
    **dict.fromkeys(("attn.q", "attn.k", "attn.v"), "attn.c_attn"),
    "attn.out": "attn.c_proj",
}
FAMILY = decoder.Family(
    read_spec,
    SHARED_NAMES | in_layers("transformer.h", _ATTENTION_NAMES),
    transposed=_TRANSPOSED,
    harmless=("*.attn.bias", "*.attn.masked_bias"),  # the causal mask
)
