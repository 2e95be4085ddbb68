"""LFM3: convolutions, sliding and full attention mixed, with a sigmoid gate on each head."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.families import lfm2
from edgellm.importers.rope import ropes_by_layer_type
from edgellm.importers.settings import Settings
from edgellm.spec import MixerSpec, ModelSpec

_ROPES = {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5},
}


def read_spec(config: Settings) -> ModelSpec:
    lfm2.common_settings(config)
    config.assume(num_key_value_heads=4, head_dim=128, conv_L_cache=7, rope_parameters=_ROPES)
    norm, gated = decoder.norm(config), config.flag("use_attention_gate", True)
    heads = replace(decoder.heads(config), qk_norm=norm, gate="sigmoid" if gated else None)
    ropes = ropes_by_layer_type(config, heads.head_dim)
    window = config.size("sliding_window", 256)
    kinds: dict[str, MixerSpec] = {
        "conv": lfm2.conv(config),
        "full_attention": replace(heads, rope=ropes[False]),
        "sliding_attention": replace(heads, rope=ropes[True], window=window),
    }
    n_layers = decoder.n_layers(config)
    cycle = ["conv", "full_attention", "conv", "sliding_attention"]
    config.assume(layer_types=["conv", *cycle * n_layers][:n_layers])
    mixers = config.choices("layer_types", n_layers, kinds)
    post_norm = norm if config.flag("use_sandwich_norm", True) else None
    return decoder.model(config, decoder.layers(config, mixers, post_norm=post_norm))


_NAMES = {
    "attn.gate": "self_attn.gate_proj",
    "mixer_post_norm": "post_operator_norm",
    "ffn_post_norm": "post_ffn_norm",
}
FAMILY = decoder.Family(
    read_spec,
    lfm2.SHARED_NAMES | decoder.layer_names(_NAMES),
    other_names=decoder.layer_names({"attn.gate": "self_attn.g_proj"}),  # as in state_dict()
)
