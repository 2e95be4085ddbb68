"""BERT, as an encoder for embeddings: each norm follows its sum, and no token is hidden."""

from dataclasses import replace

import numpy as np

from edgellm.importers import decoder
from edgellm.importers.mapping import Stored, in_layers
from edgellm.importers.settings import Settings
from edgellm.spec import FfnSpec, LayerSpec, ModelSpec, NormSpec, PoolingSpec
from edgellm.spec_check import MAX_WIDTH

_POSITIONS = "bert.embeddings.position_embeddings.weight"
_SEGMENTS = "bert.embeddings.token_type_embeddings.weight"


def read_spec(config: Settings) -> ModelSpec:
    config.assume(max_position_embeddings=512)
    config.require("is_decoder", False)
    config.require("position_embedding_type", "absolute")
    config.ignore_matching("type_vocab_size", "directionality", "pooler_*", "output_past")
    norm = NormSpec(kind="layer", eps=config.number("layer_norm_eps", 1e-12), bias=True)
    layer = LayerSpec(
        mixer=replace(decoder.full_heads(config), causal=False, qkv_bias=True, out_bias=True),
        ffn=FfnSpec(
            width=config.size("intermediate_size", limit=MAX_WIDTH),
            activation=config.choice("hidden_act", decoder.ACTIVATIONS, "gelu"),
            gated=False,
            bias=True,
        ),
        norm=norm,
        norm_after=True,
    )
    return replace(
        decoder.model(config, [layer] * decoder.n_layers(config)),
        tied_head=True,
        learned_positions=True,
        embed_norm=norm,
        final_norm=None,
        pooling=PoolingSpec(),
    )


def prepare(config: Settings, stored: Stored) -> Stored:
    """A lone text is all of the first segment, so that row joins every position's."""
    stored = {
        name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
        for name, tensor in stored.items()
    }
    positions, segments = stored.get(_POSITIONS), stored.get(_SEGMENTS)
    if positions and segments and positions.shape[1:] == segments.shape[1:] and segments.shape[0]:
        del stored[_SEGMENTS]
        stored[_POSITIONS] = positions.changed(lambda rows: np.float32(rows) + segments()[0])
    return stored


_NAMES = {
    "embed": "bert.embeddings.word_embeddings",
    "position_embed": "bert.embeddings.position_embeddings",
    "embed_norm": "bert.embeddings.LayerNorm",
} | in_layers(
    "bert.encoder.layer",
    {
        "attn.q": "attention.self.query",
        "attn.k": "attention.self.key",
        "attn.v": "attention.self.value",
        "attn.out": "attention.output.dense",
        "mixer_norm": "attention.output.LayerNorm",
        "ffn.up": "intermediate.dense",
        "ffn.down": "output.dense",
        "ffn_norm": "output.LayerNorm",
    },
)
# The heads that it was pretrained with have no part in an embedding.
FAMILY = decoder.Family(
    read_spec, _NAMES, prepare, harmless=("*.position_ids", "pooler.*", "bert.pooler.*", "cls.*")
)
