"""Granite 4 with no experts and only attention layers: Granite, with a fused FFN."""

from dataclasses import replace

from edgellm.importers import decoder
from edgellm.importers.families import granite
from edgellm.importers.settings import Settings
from edgellm.spec import ModelSpec

_ATTENDS = {"attention": True, "full_attention": True, "mamba": False, "linear_attention": False}


def read_spec(config: Settings) -> ModelSpec:
    config.assume(max_position_embeddings=2048, num_local_experts=8, shared_intermediate_size=1024)
    if config.count("num_local_experts", 0):
        config.refuse("num_local_experts", decoder.NO_EXPERTS)
    config.ignore_matching(*decoder.EXPERT_SETTINGS, "mamba_*", "time_step_*")
    config.alias(layer_types="layers_block_type")
    n_layers = decoder.n_layers(config)
    if "layer_types" not in config or not all(config.choices("layer_types", n_layers, _ATTENDS)):
        config.refuse(
            "layer_types",
            "edgellm does not run state-space (Mamba) layers. Use a Granite 4 model whose name "
            "has no -h-",
        )
    config.require("normalization_function", "rmsnorm")
    config.require("mlp_bias", False)
    config.alias(intermediate_size="shared_intermediate_size")
    mixer = decoder.attention(config)
    if not config.choice("position_embedding_type", {"rope": True, "nope": False}, "nope"):
        mixer = replace(mixer, rope=None)
    return granite.stack(config, [mixer] * n_layers)


_FFN_NAMES = {
    "ffn.gate": "shared_mlp.input_linear",
    "ffn.up": "shared_mlp.input_linear",
    "ffn.down": "shared_mlp.output_linear",
}
FAMILY = decoder.Family(read_spec, decoder.NAMES | decoder.layer_names(_FFN_NAMES))
