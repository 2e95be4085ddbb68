"""The names and shapes of the tensors that a spec needs. Matrices are [outputs, inputs]."""

from edgellm.spec import (
    AttentionSpec,
    ConvSpec,
    DeltaSpec,
    FfnSpec,
    LayerSpec,
    MixerSpec,
    ModelSpec,
    NormSpec,
    SideSpec,
)

Shapes = dict[str, tuple[int, ...]]


def tensor_shapes(spec: ModelSpec) -> Shapes:
    shapes: Shapes = {"embed.weight": (spec.vocab_size, spec.dim)}
    if spec.learned_positions:
        shapes["position_embed.weight"] = (spec.max_context, spec.dim)
    shapes |= _norm("embed_norm", spec.embed_norm, spec.dim)
    for index, layer in enumerate(spec.layers):
        if layer.weights_from is None:
            own = layer_shapes(layer, spec.dim, spec.vocab_size)
            shapes |= {f"layers.{index}.{name}": shape for name, shape in own.items()}
    shapes |= _norm("final_norm", spec.final_norm, spec.dim)
    if encoder := spec.encoder:
        shapes |= _linear("heads.tags", encoder.n_tags, spec.dim, True) if encoder.n_tags else {}
        shapes |= _linear("heads.pool", encoder.pool_width, spec.dim, True)
        shapes |= _linear("heads.choices", encoder.n_choices, encoder.pool_width)
    elif not spec.tied_head:
        shapes["head.weight"] = (spec.vocab_size, spec.dim)
    return shapes


def layer_shapes(layer: LayerSpec, dim: int, vocab_size: int = 1) -> Shapes:
    """One layer's tensors, without the `layers.N.` prefix."""
    return {
        **_norm("mixer_norm", layer.norm, dim),
        **_mixer(layer.mixer, dim),
        **_norm("mixer_post_norm", layer.post_norm, dim),
        **_norm("ffn_norm", layer.norm, dim),
        **_ffn(layer.ffn, dim),
        **_norm("ffn_post_norm", layer.post_norm, dim),
        **(_side(layer.side, dim, vocab_size) if layer.side else {}),
        **({"output_scale": (1,)} if layer.scaled_output else {}),
    }


def has_token_rows(name: str) -> bool:
    """Whether a tensor has a row for each token of the vocabulary."""
    return name in ("embed.weight", "head.weight") or name.endswith(".side.embed.weight")


def _mixer(spec: MixerSpec, dim: int) -> Shapes:
    if isinstance(spec, AttentionSpec):
        return _attention(spec, dim)
    return _conv(spec, dim) if isinstance(spec, ConvSpec) else _delta(spec, dim)


def _linear(name: str, rows: int, columns: int, bias: bool = False) -> Shapes:
    shapes: Shapes = {f"{name}.weight": (rows, columns)}
    if bias:
        shapes[f"{name}.bias"] = (rows,)
    return shapes


def _norm(name: str, norm: NormSpec | None, width: int) -> Shapes:
    if norm is None:
        return {}
    return {f"{name}.{part}": (width,) for part in ("weight", "bias")[: 1 + norm.bias]}


def _attention(spec: AttentionSpec, dim: int) -> Shapes:
    q_width, out_width = spec.n_heads * spec.head_dim, spec.n_heads * spec.v_dim
    latent = spec.latent
    q_input = latent.q_rank if latent and latent.q_rank else dim
    shapes: Shapes = {}
    if spec.cache_from is not None:
        shapes |= _linear("attn.q", q_width, dim, spec.qkv_bias)
    elif latent is None:
        shapes |= _linear("attn.q", q_width, dim, spec.qkv_bias)
        shapes |= _linear("attn.k", spec.n_kv_heads * spec.head_dim, dim, spec.qkv_bias)
        shapes |= _linear("attn.v", spec.v_heads * spec.v_dim, dim, spec.qkv_bias)
    else:
        if latent.q_rank:
            shapes |= _linear("attn.q_down", latent.q_rank, dim, spec.qkv_bias)
            shapes |= _norm("attn.q_latent_norm", latent.norm, latent.q_rank)
        shapes |= _linear("attn.q", q_width, q_input)
        # The latent's rows come first, then the shared rotary part of the key.
        shapes |= _linear("attn.kv_down", latent.kv_rank + latent.rope_dim, dim, spec.qkv_bias)
        shapes |= _norm("attn.kv_latent_norm", latent.norm, latent.kv_rank)
        # Each head's rows are the plain part of its key, then its value.
        head_rows = spec.head_dim - latent.rope_dim + spec.v_dim
        shapes |= _linear("attn.kv_up", spec.n_heads * head_rows, latent.kv_rank)
    shapes |= _norm("attn.q_norm", spec.qk_norm, spec.head_dim)
    if spec.cache_from is None:
        shapes |= _norm("attn.k_norm", spec.qk_norm, spec.head_dim)
        shapes |= _norm("attn.v_norm", spec.v_norm, spec.v_dim)
    if spec.gate:
        shapes |= _linear("attn.gate", spec.n_heads if spec.gate_per_head else out_width, dim)
    if spec.sink_logits:
        shapes["attn.sink_logits"] = (spec.n_heads,)
    if spec.mask_size:
        shapes["attn.mask"] = (spec.mask_size, spec.mask_size)
    if indexer := spec.indexer:
        shapes |= _linear("attn.index_q", indexer.n_heads * indexer.head_dim, q_input)
        shapes |= _linear("attn.index_k", indexer.head_dim, dim)
        shapes |= _norm("attn.index_k_norm", indexer.key_norm, indexer.head_dim)
        shapes |= _linear("attn.index_weights", indexer.n_heads, dim)
    return shapes | _linear("attn.out", dim, out_width, spec.out_bias)


def _conv(spec: ConvSpec, dim: int) -> Shapes:
    return {
        **_linear("conv.in", 3 * dim, dim, spec.bias),
        **_linear("conv.filter", dim, spec.taps, spec.bias),  # the last tap is the newest token
        **_linear("conv.out", dim, dim, spec.bias),
    }


def _delta(spec: DeltaSpec, dim: int) -> Shapes:
    v_width = spec.n_heads * spec.value_dim
    width = 2 * spec.n_key_heads * spec.key_dim + v_width
    return {
        **_linear("delta.qkv", width, dim),
        **_linear("delta.filter", width, spec.taps),
        **_linear("delta.gate", v_width, dim),
        **_linear("delta.beta", spec.n_heads, dim),
        **_linear("delta.step", spec.n_heads, dim, bias=True),
        "delta.log_rate": (spec.n_heads,),
        **_norm("delta.norm", spec.norm, spec.value_dim),
        **_linear("delta.out", dim, v_width),
    }


def _side(spec: SideSpec, dim: int, vocab_size: int) -> Shapes:
    return {
        **_linear("side.embed", vocab_size, spec.width),
        **_linear("side.project", spec.width, dim),
        **_norm("side.norm", spec.norm, spec.width),
        **_linear("side.gate", spec.width, dim),
        **_linear("side.out", dim, spec.width),
        **_norm("side.post_norm", spec.norm, dim),
    }


def _ffn(spec: FfnSpec, dim: int) -> Shapes:
    return {
        **(_linear("ffn.gate", spec.width, spec.taps * dim, spec.bias) if spec.gated else {}),
        **_linear("ffn.up", spec.width, spec.taps * dim, spec.bias),
        **_linear("ffn.down", dim, spec.width, spec.bias),
    }
