"""Tiny random models. FEATURES is the one case table that every backend runs."""

from dataclasses import replace

import numpy as np

from edgellm.model import Model
from edgellm.spec import (
    AttentionSpec,
    ConvSpec,
    DeltaSpec,
    FfnSpec,
    IndexerSpec,
    LatentSpec,
    LayerSpec,
    ModelSpec,
    NormSpec,
    RopeScaling,
    RopeSpec,
    SideSpec,
)
from edgellm.tensors import tensor_shapes

CONTEXT = 80  # of every case: two whole blocks of keys and part of a third


def random_model(spec, seed=0):
    return Model(spec, random_tensors(tensor_shapes(spec), seed))


def random_tensors(shapes, seed):
    """Weights large enough that every feature moves the logits."""
    rng = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        if name.endswith(".mask"):
            values = np.where(rng.random(shape) < 0.2, -np.inf, rng.normal(0, 1, shape))
            values[5] = -np.inf  # a row with no key at all
        elif name.endswith("sink_logits"):
            values = rng.normal(1, 1, shape)
        elif name.endswith("log_rate"):  # from heads that forget at once to those that never do
            values = np.linspace(-7, 1, *shape)
        elif name.endswith(".filter.weight"):
            values = rng.normal(0, 0.5, shape)
        elif len(shape) == 2:
            values = rng.normal(0, 0.12, shape)
        else:
            values = rng.normal(name.endswith(("norm.weight", "output_scale")), 0.2, shape)
        tensors[name] = values.astype(np.float32)
    return tensors


def with_tensors(model, changes):
    return replace(model, tensors={**model.tensors, **changes})


def random_tokens(spec, count=CONTEXT, seed=0):
    return np.random.default_rng(seed).integers(spec.vocab_size, size=count).tolist()


def attention(n_heads=6, n_kv_heads=2, head_dim=16, **features):
    return AttentionSpec(n_heads=n_heads, n_kv_heads=n_kv_heads, head_dim=head_dim, **features)


def layer(mixer=None, ffn=None, **features):
    return LayerSpec(mixer=mixer or attention(), ffn=ffn or FfnSpec(width=72), **features)


def tiny(*layers, vocab_size=96, dim=48, **features):
    return ModelSpec(vocab_size=vocab_size, dim=dim, layers=layers, max_context=CONTEXT, **features)


AWKWARD = replace(
    tiny(
        *[layer(attention(head_dim=22), FfnSpec(width=172))] * 2,
        vocab_size=131,
        dim=100,
        tied_head=False,
    ),
    max_context=256,
)

_OFFSET = NormSpec(unit_offset=True, eps=1e-6)
_LAYER_NORM = NormSpec(kind="layer", bias=True)
_LLAMA3 = RopeScaling(kind="llama3", factor=8.0, original_context=32)
_YARN = RopeScaling(kind="yarn", factor=4.0, original_context=32)
_LINEAR = RopeScaling(kind="linear", factor=3.0)


def _latent(head_dim=24, v_head_dim=12, kv_rank=20, q_rank=None, **features):
    latent = LatentSpec(kv_rank=kv_rank, rope_dim=8, q_rank=q_rank)
    return attention(3, 3, head_dim, v_head_dim=v_head_dim, latent=latent, **features)


# Only "non_causal" cannot be fed token by token: check `graph.causal`.
FEATURES: dict[str, ModelSpec] = {
    "awkward": AWKWARD,
    "rope_scalings": tiny(
        layer(attention(8, 2, 8, rope=RopeSpec(scaling=_LLAMA3, interleaved=True))),
        layer(attention(4, 1, rope=RopeSpec(base=500.0, scaling=_YARN, gain=1.14))),
        layer(attention(rope=RopeSpec(dims=8, scaling=_LINEAR, divisors=(1.0, 1.5, 2.0, 4.0)))),
        dim=64,
    ),
    "biases_and_qk_norm": tiny(
        layer(attention(qkv_bias=True, out_bias=True), FfnSpec(width=72, bias=True)),
        layer(attention(qk_norm=NormSpec()), FfnSpec(width=33, activation="quick_gelu")),
        layer(attention(qk_norm=_LAYER_NORM, qk_norm_after_rope=True)),
    ),
    "softcaps_and_post_norms": tiny(
        *[
            layer(
                attention(softcap=2.0, scale=0.4, window=window),
                FfnSpec(width=72, activation="gelu_tanh"),
                norm=_OFFSET,
                post_norm=_OFFSET,
            )
            for window in (12, None)
        ],
        final_norm=_OFFSET,
        embed_scale=48**0.5,
        logit_softcap=4.0,
    ),
    "windows_sinks_multipliers": tiny(
        layer(attention(window=5, sink_logits=True, scale=0.1), residual_scale=0.3),
        layer(attention(window=40, rope=None), residual_scale=0.3),
        layer(attention(sink_logits=True), residual_scale=0.6, post_norm=NormSpec()),
        embed_scale=3.0,
        logit_scale=0.6,
    ),
    "convolutions": tiny(
        layer(ConvSpec(taps=3)),
        layer(attention(gate="sigmoid", window=20)),
        layer(ConvSpec(taps=4, bias=True)),
    ),
    "gates_and_head_counts": tiny(
        layer(attention(4, 2, gate="softplus", rope=RopeSpec(dims=8))),
        layer(attention(6, 2, n_v_heads=3, v_head_dim=10, gate="sigmoid", gate_per_head=False)),
        layer(attention(4, 4, n_v_heads=1), FfnSpec(width=72, activation="relu2", gated=False)),
    ),
    "alibi_and_layer_norm": tiny(
        *[
            layer(
                attention(6, 6, 8, rope=None, alibi_max_bias=8.0),
                FfnSpec(width=72, activation=activation, gated=False, bias=True),
                norm=_LAYER_NORM,
            )
            for activation in ("gelu", "relu")
        ],
        embed_norm=_LAYER_NORM,
        final_norm=_LAYER_NORM,
    ),
    "latent": tiny(
        layer(_latent(q_rank=36, qkv_bias=True, rope=RopeSpec(interleaved=True))),
        layer(_latent(head_dim=12, v_head_dim=6, kv_rank=50)),  # cached as keys and values
        tied_head=False,
    ),
    "indexer": tiny(
        layer(
            _latent(
                q_rank=36,
                indexer=IndexerSpec(
                    n_heads=8, head_dim=16, top_k=24, key_norm=_LAYER_NORM, rope=RopeSpec(dims=8)
                ),
            )
        ),
        layer(attention(indexer=IndexerSpec(n_heads=8, head_dim=8, top_k=36), mask_size=CONTEXT)),
    ),
    "shared_layers_and_mask": tiny(
        layer(attention(mask_size=CONTEXT)),
        layer(attention(mask_size=CONTEXT, rope=RopeSpec(scaling=_LINEAR)), weights_from=0),
        layer(attention(window=9), weights_from=0),
    ),
    "positions_and_parallel": tiny(
        layer(attention(rope=None), parallel=True),
        layer(attention(rope=None, window=9), parallel=True, residual_scale=0.5),
        learned_positions=True,
    ),
    "delta_rule": tiny(
        layer(DeltaSpec(n_heads=6, n_key_heads=2, key_dim=13, value_dim=10, taps=4)),
        layer(DeltaSpec(n_heads=2, n_key_heads=2, key_dim=32, value_dim=5, taps=2)),
    ),
    "sides_and_shared_caches": tiny(
        layer(attention(v_norm=NormSpec(), window=9), side=SideSpec(width=20), scaled_output=True),
        layer(attention(qk_norm=NormSpec())),
        layer(attention(2, 2, window=9, cache_from=0), side=SideSpec(width=20, activation="silu")),
        layer(attention(qk_norm=NormSpec(), cache_from=1), scaled_output=True),
    ),
    "non_causal": tiny(layer(attention(causal=False)), layer(attention(causal=False, window=10))),
}
# Every causal layer in one model, for a check that is too slow to run on each case.
EVERY_LAYER = replace(
    FEATURES["softcaps_and_post_norms"],
    layers=tuple(
        dict.fromkeys(
            replace(each, weights_from=None)
            for case, spec in FEATURES.items()
            for each in spec.layers
            if case != "non_causal" and getattr(each.mixer, "cache_from", None) is None
        )
    ),
    embed_norm=_LAYER_NORM,
)
# Its residual stream is far above float16's 65,504.
LOUD = tiny(layer(residual_scale=1e6), layer(residual_scale=1e6), embed_scale=1e6)
