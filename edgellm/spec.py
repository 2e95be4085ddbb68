"""What a model computes, described by features and never by family.

A model is `embed`, then layers, then `final_norm` and `head`. A layer is

    x = x + residual_scale * post_norm(mixer(norm(x)))
    x = x + residual_scale * post_norm(ffn(norm(x)))

`edgellm.tensors` lists the tensors that a spec needs.
"""

from dataclasses import dataclass
from typing import Literal

Activation = Literal["silu", "gelu", "gelu_tanh", "quick_gelu", "relu", "relu2"]
PoolingMode = Literal["mean", "max", "first", "last"]


@dataclass(frozen=True, kw_only=True)
class NormSpec:
    kind: Literal["rms", "layer"] = "rms"
    eps: float = 1e-5
    unit_offset: bool = False  # multiply by (1 + weight)
    bias: bool = False


@dataclass(frozen=True, kw_only=True)
class RopeScaling:
    """A stretch of the rotary frequencies. `linear` uses only `factor`."""

    kind: Literal["linear", "llama3", "yarn"]
    factor: float
    original_context: int = 0  # llama3 and yarn
    low_freq_factor: float = 1.0  # llama3
    high_freq_factor: float = 4.0  # llama3
    beta_fast: float = 32.0  # yarn
    beta_slow: float = 1.0  # yarn
    truncate: bool = True  # yarn: round the ramp's ends to whole dimensions


@dataclass(frozen=True, kw_only=True)
class RopeSpec:
    base: float = 10000.0
    dims: int | None = None  # how many leading dimensions of a head rotate; None is all
    interleaved: bool = False  # pairs are (2i, 2i + 1), not (i, i + dims / 2)
    scaling: RopeScaling | None = None
    divisors: tuple[float, ...] | None = None  # one per pair, dividing its frequency
    gain: float = 1.0  # multiplies sine and cosine: YaRN's attention factor


@dataclass(frozen=True, kw_only=True)
class LatentSpec:
    """Multi-head latent attention: queries, keys and values come from low-rank projections.

    A query or key head is `head_dim - rope_dim` plain dimensions, then `rope_dim` that rotate.
    The rotary part of the key is shared by all heads.
    """

    kv_rank: int
    rope_dim: int
    q_rank: int | None = None  # None projects queries directly
    norm: NormSpec = NormSpec(eps=1e-6)


@dataclass(frozen=True, kw_only=True)
class IndexerSpec:
    """Attention reads only the `top_k` keys by sum_h weight[h] * relu(q[h] . k).

    Among equal scores the earlier key wins. Its queries are projected from the normed query
    latent where there is one, and otherwise from the layer's normed input.
    """

    n_heads: int
    head_dim: int
    top_k: int
    key_norm: NormSpec | None = None
    rope: RopeSpec | None = None


@dataclass(frozen=True, kw_only=True)
class AttentionSpec:
    """A score is q . k * scale, then softcapped, plus the mask and the ALiBi bias."""

    n_heads: int
    n_kv_heads: int
    head_dim: int
    n_v_heads: int | None = None  # None is n_kv_heads
    v_head_dim: int | None = None  # None is head_dim
    scale: float | None = None  # None is head_dim ** -0.5
    rope: RopeSpec | None = RopeSpec()
    window: int | None = None  # a token reads this many keys, its own included
    causal: bool = True  # False runs only under packed scoring, where all rows are present
    softcap: float | None = None
    alibi_max_bias: float | None = None
    mask_size: int | None = None  # side of the additive mask, indexed [query, key]
    sink_logits: bool = False
    qkv_bias: bool = False  # with `latent`, on the two first-stage projections
    out_bias: bool = False
    qk_norm: NormSpec | None = None  # per head, with one weight shared by all heads
    qk_norm_after_rope: bool = False
    gate: Literal["sigmoid", "softplus"] | None = None  # of a projection of the normed input
    gate_per_head: bool = True  # False gives each output dimension its own gate
    v_norm: NormSpec | None = None  # per head, like qk_norm
    cache_from: int | None = None  # an earlier layer whose keys and values this one reads
    latent: LatentSpec | None = None
    indexer: IndexerSpec | None = None

    @property
    def v_heads(self) -> int:
        return self.n_v_heads or self.n_kv_heads

    @property
    def v_dim(self) -> int:
        return self.v_head_dim or self.head_dim


@dataclass(frozen=True, kw_only=True)
class ConvSpec:
    """b, c, x = split(in(h)); the result is out(c * causal_depthwise_convolution(b * x))."""

    taps: int
    bias: bool = False


@dataclass(frozen=True, kw_only=True)
class DeltaSpec:
    """The gated delta rule. q, k, v = split(activation(causal_depthwise_convolution(qkv(h)))).

    Each head of q and k is scaled to length 1. Each of the `n_heads` then keeps a matrix S:

        S = S * exp(-exp(log_rate) * softplus(step(h)))
        S = S + outer(sigmoid(beta(h)) * (v - S @ k), k)

    The result is out(norm(S @ q / sqrt(key_dim)) * silu(gate(h))).
    """

    n_heads: int
    n_key_heads: int
    key_dim: int
    value_dim: int
    taps: int
    activation: Activation = "silu"
    norm: NormSpec = NormSpec(eps=1e-6)  # per head, with one weight shared by all heads


MixerSpec = AttentionSpec | ConvSpec | DeltaSpec


@dataclass(frozen=True, kw_only=True)
class SideSpec:
    """A third part of a layer, which brings the token in again. With e the first layer's input:

    side = (norm(project(e) / sqrt(dim)) + sqrt(width) * embed[token]) / sqrt(2)
    x = x + post_norm(out(activation(gate(x)) * side))
    """

    width: int
    activation: Activation = "gelu_tanh"
    norm: NormSpec = NormSpec()  # both of them


@dataclass(frozen=True, kw_only=True)
class FfnSpec:
    """down(activation(gate(h)) * up(h)), or down(activation(up(h))) when not gated."""

    width: int
    activation: Activation = "silu"
    gated: bool = True
    bias: bool = False
    taps: int = 1  # only in an encoder: h is this many rows side by side, centred on the token


@dataclass(frozen=True, kw_only=True)
class LayerSpec:
    mixer: MixerSpec
    ffn: FfnSpec
    norm: NormSpec = NormSpec()
    post_norm: NormSpec | None = None
    residual_scale: float = 1.0
    norm_after: bool = False  # x = norm(x + mixer(x)), and the same for the FFN
    parallel: bool = False  # the FFN reads the same x as the mixer
    side: SideSpec | None = None
    scaled_output: bool = False  # at its end, x is multiplied by a learned number
    weights_from: int | None = None  # an earlier layer whose tensors this one uses


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """A token is a word, whose embedding is a sum of rows. Two heads take the place of `head`:

    choices = choices(the largest over all words of relu(pool(h)))
    tags = tags(h), for each word
    """

    features: int  # the most rows that a word adds up
    pool_width: int
    n_choices: int
    n_tags: int | None = None


@dataclass(frozen=True, kw_only=True)
class PoolingSpec:
    """How the last rows of a text's tokens become its embedding."""

    mode: PoolingMode = "mean"
    normalize: bool = False  # to length 1


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    vocab_size: int  # rows of the embedding
    dim: int
    layers: tuple[LayerSpec, ...]
    max_context: int  # the length that the model was trained for
    tied_head: bool = True
    final_norm: NormSpec | None = NormSpec()
    embed_norm: NormSpec | None = None
    embed_scale: float = 1.0
    learned_positions: bool = False  # a row for each of `max_context` is added to the embedding
    logit_scale: float = 1.0
    logit_softcap: float | None = None  # applied after logit_scale
    encoder: EncoderSpec | None = None
    pooling: PoolingSpec | None = None
