"""Qwen 3.5, text only: the gated delta rule, with gated attention in a few layers."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.mapping import Stored, by_role
from edgellm.importers.rope import rope_section
from edgellm.importers.settings import Settings
from edgellm.spec import DeltaSpec, ModelSpec
from edgellm.spec_check import MAX_HEAD_DIM, MAX_HEADS, MAX_TAPS

_ATTENDS = {"linear_attention": False, "full_attention": True}


def read_spec(config: Settings) -> ModelSpec:
    config.assume(
        num_key_value_heads=4,
        head_dim=256,
        max_position_embeddings=32768,
        partial_rotary_factor=0.25,
    )
    config.require("attention_bias", False)
    config.require("attn_output_gate", True)
    config.require("mlp_only_layers", [])
    config.ignore_matching("mtp_*", "mamba_ssm_dtype")  # of a head for drafting, and of a kernel
    rope_section(config).ignore_matching("mrope_*")  # in text, the three positions are equal
    norm = replace(decoder.norm(config), unit_offset=True)
    attention = replace(
        decoder.attention(config, partial_rotary=True),
        qk_norm=norm,
        gate="sigmoid",
        gate_per_head=False,
    )
    delta = DeltaSpec(
        n_heads=config.size("linear_num_value_heads", 32, MAX_HEADS),
        n_key_heads=config.size("linear_num_key_heads", 16, MAX_HEADS),
        key_dim=config.size("linear_key_head_dim", 128, MAX_HEAD_DIM),
        value_dim=config.size("linear_value_head_dim", 128, MAX_HEAD_DIM),
        taps=config.size("linear_conv_kernel_dim", 4, MAX_TAPS),
        activation=decoder.ffn(config).activation,
        norm=decoder.norm(config),
    )
    n_layers, period = decoder.n_layers(config), config.size("full_attention_interval", 4)
    attends = [(index + 1) % period == 0 for index in range(n_layers)]
    if "layer_types" in config:
        attends = config.choices("layer_types", n_layers, _ATTENDS)
    mixers = [attention if each else delta for each in attends]
    return decoder.model(config, decoder.layers(config, mixers, norm=norm))


def prepare(config: Settings, stored: Stored) -> Stored:
    """Each head's query is followed by its gate."""
    n_heads = decoder.heads(config).n_heads
    return {n: by_role(t, n_heads, 2) if ".q_proj." in n else t for n, t in stored.items()}


_NAMES = {
    "attn.gate": "self_attn.q_proj",
    "delta.qkv": "linear_attn.in_proj_qkv",
    "delta.filter": "linear_attn.conv1d",
    "delta.gate": "linear_attn.in_proj_z",
    "delta.beta": "linear_attn.in_proj_b",
    "delta.step": "linear_attn.in_proj_a",
    "delta.step.bias": "linear_attn.dt_bias",
    "delta.log_rate": "linear_attn.A_log",
    "delta.norm": "linear_attn.norm",
    "delta.out": "linear_attn.out_proj",
}
FAMILY = decoder.Family(
    read_spec, decoder.NAMES | decoder.layer_names(_NAMES), prepare, harmless=("mtp.*",)
)
