"""From a model to a graph. Only this package knows what a layer is."""

from collections.abc import Callable

from edgellm.graph import Graph, Output, ops
from edgellm.graph.formats import DEFAULT, WeightType
from edgellm.graph.ops import CacheType, View
from edgellm.lower.attention import AttentionLowering
from edgellm.lower.builder import Builder, Scope
from edgellm.lower.delta import lower_delta
from edgellm.lower.side import SideLowering
from edgellm.model import Model
from edgellm.spec import ConvSpec, DeltaSpec, EncoderSpec, FfnSpec, LayerSpec, RopeSpec


def lower(
    model: Model,
    weight_type: Callable[[str], WeightType] = lambda name: DEFAULT.name,
    cache_type: CacheType = "int8",
) -> Graph:
    """Reads no weights. `weight_type` gives the type of each of the model's matrices by name."""
    spec, build = model.spec, Builder(model, weight_type)
    embedding = build.matrix("embed")
    if encoder := spec.encoder:
        x = build.emit(ops.EmbedSum, "embed", spec.dim, weight=embedding, features=encoder.features)
    else:
        x = build.emit(ops.Embed, "embed", spec.dim, weight=embedding, scale=spec.embed_scale)
    x = build.norm("embed_norm", _with_positions(build, x), spec.embed_norm)
    sides = SideLowering(build, x)

    rope_names: dict[tuple[RopeSpec, int], str] = {}
    for index, layer in enumerate(spec.layers):
        owner = index if layer.weights_from is None else layer.weights_from
        build.scope = Scope(f"layers.{index}.", f"layers.{owner}.")
        first_norm = None if layer.norm_after else layer.norm
        before, h = x, build.norm("mixer_norm", x, first_norm)
        if isinstance(layer.mixer, ConvSpec):
            x = _close(build, layer, x, _conv(build, layer.mixer, h), "mixer", "conv", "out")
        elif isinstance(layer.mixer, DeltaSpec):
            x = _close(build, layer, x, lower_delta(build, layer.mixer, h), "mixer", "delta", "out")
        else:
            h = AttentionLowering(build, layer.mixer, cache_type, rope_names).lower(h)
            x = _close(build, layer, x, h, "mixer", "attn", "out")
        h = _ffn(
            build, layer.ffn, build.norm("ffn_norm", before if layer.parallel else x, first_norm)
        )
        x = _close(build, layer, x, h, "ffn", "ffn", "down")
        if layer.side:
            x = sides.lower(layer.side, x)
        if layer.scaled_output:
            x = build.gate("scaled", View(build.tensor("output_scale", "row"), 1), "identity", x)

    build.scope = Scope()
    hidden = build.norm("final_norm", x, spec.final_norm)
    outputs = {"hidden": Output(hidden.tensor, "last")}
    if encoder:
        hidden, outputs = _pool(build, encoder, hidden)
    x = build.quantize("head", hidden)
    build.table("exp2")
    if spec.logit_softcap:
        build.table("softcap")
    if encoder:
        head = build.matrix("heads.choices")
    else:
        head = embedding if spec.tied_head else build.matrix("head")
    logits = build.emit(
        ops.Head,
        "head",
        build.constants[head].shape[0],
        x=x,
        weight=head,
        scale=spec.logit_scale,
        softcap=spec.logit_softcap,
    )
    return Graph(
        ops=tuple(build.ops),
        constants=build.constants,
        outputs=outputs | {"logits": Output(logits.tensor, outputs["hidden"].read)},
        n_tokens=logits.width if encoder else model.n_tokens,
        max_context=spec.max_context,
        stop_tokens=tuple(sorted(set(model.stop_tokens))),
        pooling=spec.pooling,
        reals=build.reals,
    )


def _pool(build: Builder, spec: EncoderSpec, x: View) -> tuple[View, dict[str, Output]]:
    """The sentence's one row, and the outputs so far."""
    x = build.quantize("heads", x)
    wide = build.multiply("heads.pool", x, build.matrix("heads.pool"))
    outputs = {}
    if spec.n_tags:
        outputs["tags"] = Output(build.project("heads", x, ["tags"])["tags"].tensor, "each")
    bias = View(build.tensor("heads.pool.bias", "row"), wide.width)
    pooled = build.emit(ops.Pool, "heads.pooled", wide.width, x=wide, bias=bias)
    return pooled, outputs | {"hidden": Output(pooled.tensor, "pooled")}


def _close(
    build: Builder, layer: LayerSpec, x: View, h: View, half: str, block: str, projection: str
) -> View:
    """The end of either half of a layer. The residual scale folds into its last weights."""
    h = build.linear(block, projection, h, 1 if layer.post_norm else layer.residual_scale)
    h = build.norm(f"{half}_post_norm", h, layer.post_norm, scale=layer.residual_scale)
    x = build.emit(ops.Add, f"{half}_residual", x.width, a=x, b=h)
    return build.norm(f"{half}_norm", x, layer.norm) if layer.norm_after else x


def _with_positions(build: Builder, x: View) -> View:
    if not build.model.spec.learned_positions:
        return x
    table = build.matrix("position_embed")
    rows = build.emit(ops.Embed, "position_embed", x.width, weight=table, by_position=True)
    return build.emit(ops.Add, "position_add", x.width, a=x, b=rows)


def _conv(build: Builder, spec: ConvSpec, x: View) -> View:
    dim = x.width
    projected = build.linear("conv", "in", x)
    before, after, signal = (projected.part(part * dim, dim) for part in range(3))
    h = build.gate("conv.before", before, "identity", signal)
    h = build.convolve("conv.filter", h, spec.taps)
    if spec.bias:
        h = build.add_constant("conv.filter.bias_add", h, build.tensor("conv.filter.bias", "row"))
    return build.gate("conv.after", after, "identity", h)


def _ffn(build: Builder, spec: FfnSpec, x: View) -> View:
    if spec.taps > 1:
        x = build.emit(ops.Neighbours, "ffn.neighbours", spec.taps * x.width, x=x, taps=spec.taps)
    parts = build.project("ffn", build.quantize("ffn", x), ["gate", "up"] if spec.gated else ["up"])
    if spec.gated:
        return build.gate("ffn.activation", parts["gate"], spec.activation, parts["up"])
    return build.gate("ffn.activation", parts["up"], spec.activation)
