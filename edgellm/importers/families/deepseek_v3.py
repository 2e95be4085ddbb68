"""DeepSeek-V3 with dense FFNs: multi-head latent attention."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.rope import read_rope, rope_section, yarn_gain
from edgellm.importers.settings import Settings
from edgellm.spec import AttentionSpec, LatentSpec, ModelSpec
from edgellm.spec_check import MAX_HEAD_DIM


def read_spec(config: Settings) -> ModelSpec:
    config.assume(max_position_embeddings=4096)
    mixer = attention(config, interleaved=config.flag("rope_interleave", True))
    return stack(config, mixer)


def attention(config: Settings, *, interleaved: bool) -> AttentionSpec:
    config.assume(q_lora_rank=1536)
    config.ignore("qk_head_dim")  # derived, like head_dim, which here is the rotary part
    latent = LatentSpec(
        kv_rank=config.size("kv_lora_rank"),
        rope_dim=config.size("qk_rope_head_dim", limit=MAX_HEAD_DIM),
        q_rank=config.optional_size("q_lora_rank"),
    )
    heads = decoder.heads(config)
    head_dim = config.size("qk_nope_head_dim") + latent.rope_dim
    scale, section = head_dim**-0.5, rope_section(config)
    rope = read_rope(config, latent.rope_dim)
    if rope.scaling and section.raw("mscale_all_dim"):
        scale *= yarn_gain(rope.scaling.factor, section.number("mscale_all_dim")) ** 2
    return replace(
        heads,
        head_dim=head_dim,
        v_head_dim=config.size("v_head_dim", decoder.dim(config) // heads.n_heads),
        scale=scale,
        rope=replace(rope, interleaved=interleaved),
        latent=latent,
    )


def stack(config: Settings, mixer: AttentionSpec) -> ModelSpec:
    config.assume(first_k_dense_replace=3)
    decoder.require_dense(config, config.count("first_k_dense_replace"))
    config.ignore("num_mtp_layers", "num_nextn_predict_layers")  # their tensors are refused
    return decoder.model(config, decoder.layers(config, [mixer] * decoder.n_layers(config)))


NAMES = decoder.NAMES | decoder.layer_names(
    {
        "attn.q_down": "self_attn.q_a_proj",
        "attn.q_latent_norm": "self_attn.q_a_layernorm",
        "attn.kv_down": "self_attn.kv_a_proj_with_mqa",
        "attn.kv_latent_norm": "self_attn.kv_a_layernorm",
        "attn.kv_up": "self_attn.kv_b_proj",
    }
)
OTHER_NAMES = decoder.layer_names({"attn.q": "self_attn.q_b_proj"})  # behind a query latent
FAMILY = decoder.Family(read_spec, NAMES, other_names=OTHER_NAMES)
