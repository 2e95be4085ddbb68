"""What each value of `general.architecture` means.

A GGUF file leaves much unsaid, such as its activation and which layers slide. The constants here
are those that llama.cpp supplies when it loads one.
"""

from dataclasses import replace

from edgellm.importers.gguf import latent
from edgellm.importers.gguf.decoder import FUSED_QKV, Architecture, Source
from edgellm.importers.mapping import in_layers
from edgellm.spec import AttentionSpec, ConvSpec, MixerSpec, ModelSpec, NormSpec, RopeSpec

_SLIDING = "attention.sliding_window_pattern"
_ROTATING = "attention.rope_pattern"


def _llama(source: Source) -> ModelSpec:
    return source.model(source.attention(interleaved=True, window=source.window()))


def _arcee(source: Source) -> ModelSpec:
    return source.model(source.attention(interleaved=True), "relu2", gated=False)


def _phi3(source: Source) -> ModelSpec:
    for name in [name for name in source.tensors if name.endswith(".ffn_up.weight")]:
        source.tensors[name.replace("ffn_up", "ffn_gate_up")] = source.tensors.pop(name)
    return source.model(source.attention(interleaved=False, window=source.window()))


def _qwen2(source: Source) -> ModelSpec:
    return source.model(source.attention(interleaved=False))


def _qwen3(source: Source) -> ModelSpec:
    return source.model(source.attention(interleaved=False, qk_norm=source.norm))


def _smollm3(source: Source) -> ModelSpec:
    return source.model(_without_rope(source, source.attention(interleaved=True), period=4))


def _without_rope(source: Source, mixers: list[AttentionSpec], period: int) -> list[AttentionSpec]:
    rotates = source.pattern(_ROTATING, period)
    return [
        m if rotary else replace(m, rope=None) for m, rotary in zip(mixers, rotates, strict=True)
    ]


def _granite(source: Source) -> ModelSpec:
    keys = source.keys
    keys.ignore_matching("ssm.*")  # written for Granite 4 even where every layer is attention
    mixers = source.attention(interleaved=True, scale=keys.optional_number("attention.scale"))
    if not keys.flag("rope.scaling.finetuned", True):  # Granite's switch for RoPE
        mixers = [replace(mixer, rope=None) for mixer in mixers]
    return replace(
        source.model(mixers, residual_scale=keys.number("residual_scale", 1.0)),
        embed_scale=keys.number("embedding_scale", 1.0),
        logit_scale=1 / keys.number("logit_scale"),
    )


def _gemma_model(source: Source, mixers: list[AttentionSpec], post_norms: bool) -> ModelSpec:
    """The converter has already added 1 to the weights of Gemma's norms."""
    return replace(
        source.model(mixers, "gelu_tanh", post_norm=source.norm if post_norms else None),
        embed_scale=source.dim**0.5,
        logit_softcap=source.keys.optional_number("final_logit_softcapping"),
    )


def _gemma_scale(source: Source, layers_of_27b: int) -> float | None:
    """The file lacks the query scale, which only the 27B models take from their width."""
    n_heads = source.heads()[0].n_heads
    return (source.dim / n_heads) ** -0.5 if source.n_layers == layers_of_27b else None


def _gemma(source: Source) -> ModelSpec:
    return _gemma_model(source, source.attention(interleaved=False), post_norms=False)


def _gemma2(source: Source) -> ModelSpec:
    source.keys.assume(final_logit_softcapping=30.0)
    softcap = source.keys.number("attn_logit_softcapping", 50.0)
    mixers = source.attention(interleaved=False, softcap=softcap, scale=_gemma_scale(source, 46))
    base = source.keys.number("rope.freq_base", 10000.0)
    mixers = _with_sliding(source, mixers, source.window(4096), period=2, base=base)
    return _gemma_model(source, mixers, post_norms=True)


def _gemma3(source: Source) -> ModelSpec:
    scale = _gemma_scale(source, 62)
    mixers = source.attention(interleaved=False, qk_norm=source.norm, scale=scale)
    mixers = _with_sliding(source, mixers, source.window(), period=6)
    return _gemma_model(source, mixers, post_norms=True)


def _with_sliding(
    source: Source, mixers: list[AttentionSpec], window: int | None, period: int, base: float = 1e4
) -> list[AttentionSpec]:
    """Sliding layers have a plain RoPE with a base of its own."""
    rope = RopeSpec(base=source.keys.number("rope.freq_base_swa", base))
    return [
        replace(mixer, window=window, rope=rope) if slides and window else mixer
        for mixer, slides in zip(mixers, source.pattern(_SLIDING, period), strict=True)
    ]


def _with_convolutions(source: Source, mixers: list[AttentionSpec]) -> list[MixerSpec]:
    conv = ConvSpec(taps=source.keys.size("shortconv.l_cache"), bias=source.has(".conv.bias"))
    return [mixer if mixer.n_kv_heads else conv for mixer in mixers]


def _lfm2(source: Source) -> ModelSpec:
    mixers = source.attention(interleaved=False, qk_norm=source.norm)
    return source.model(_with_convolutions(source, mixers))


def _lfm3(source: Source) -> ModelSpec:
    source.keys.choices(_SLIDING, source.n_layers, {0: False, 1: True})  # it has no default
    mixers = source.attention(interleaved=False, qk_norm=source.norm, gate="sigmoid")
    mixers = _with_sliding(source, mixers, source.window(), period=1)
    post_norm = source.norm if source.has(".post_attention_norm.weight") else None
    return source.model(_with_convolutions(source, mixers), post_norm=post_norm)


def _layer_norm(source: Source) -> NormSpec:
    eps = source.keys.number("attention.layer_norm_epsilon")
    return NormSpec(kind="layer", eps=eps, bias=source.has("output_norm.bias"))


def _mpt(source: Source) -> ModelSpec:
    source.keys.require("attention.clamp_kqv", 0)
    mixers = source.heads(alibi_max_bias=source.keys.number("attention.max_alibi_bias"))
    return source.model(mixers, "gelu", gated=False, norm=_layer_norm(source))


def _bloom(source: Source) -> ModelSpec:
    norm = _layer_norm(source)
    spec = source.model(source.heads(alibi_max_bias=8.0), "gelu_tanh", gated=False, norm=norm)
    return replace(spec, embed_norm=norm)


_FUSED_FFN = in_layers("blk", dict.fromkeys(("ffn.gate", "ffn.up"), "ffn_gate_up"))
_LATENT_QUERY = in_layers("blk", {"attn.q": "attn_q_b"})

ARCHITECTURES = {
    "arcee": Architecture(_arcee),
    "bloom": Architecture(_bloom, FUSED_QKV),
    "deepseek2": Architecture(latent.deepseek2, _LATENT_QUERY),
    "gemma": Architecture(_gemma),
    "gemma2": Architecture(_gemma2),
    "gemma3": Architecture(_gemma3),
    "granite": Architecture(_granite),
    "lfm2": Architecture(_lfm2, {"final_norm": "token_embd_norm"}),
    "lfm3": Architecture(_lfm3),
    "llama": Architecture(_llama),
    "minicpm3": Architecture(latent.minicpm3, _LATENT_QUERY),
    "mpt": Architecture(_mpt, FUSED_QKV),
    "phi3": Architecture(_phi3, FUSED_QKV | _FUSED_FFN),
    "qwen2": Architecture(_qwen2),
    "qwen3": Architecture(_qwen3),
    "smollm3": Architecture(_smollm3),
}
