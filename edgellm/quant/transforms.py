"""Changes of basis that fold into the weights and leave the float model's logits as they were.

Whatever writes a vector moves it to a new basis, and whatever reads it moves it back. The rounding
then meets other numbers: groups whose weights are alike in size, or that have no outliers.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edgellm.bundle import RESIDUAL_ROTATION
from edgellm.graph.numerics import Floats, Ints
from edgellm.model import Model
from edgellm.quant.hessian import Hessian
from edgellm.spec import AttentionSpec, LayerSpec, MixerSpec, ModelSpec, NormSpec

_WRITERS = ("attn.out", "conv.out", "delta.out", "ffn.down")
_OTHER_READERS = ("conv.in", "delta.qkv", "delta.gate", "delta.beta", "delta.step")
# A short text can miss what a channel is for, so each counts for this share of the median.
_LEAST_IMPORTANCE = 0.1
_SCALE_LIMIT = 256  # a norm's weights share one exponent, and so do a matrix's row scales
# Balancing tries each. At 0 a matrix's columns come out alike in size, and at 1 its inputs do.
_STRENGTHS = (0.0, 0.15, 0.3, 0.45, 0.6)


@dataclass(frozen=True)
class Basis:
    """Scales a vector's entries, reorders them and rotates each run of len(rotation) of them."""

    scales: Floats | None = None
    order: Ints | None = None
    rotation: Floats | None = None  # orthogonal

    @property
    def dual(self) -> "Basis":
        """The inverse transpose: what keeps dot products with such a vector the same."""
        return self if self.scales is None else replace(self, scales=np.reciprocal(self.scales))

    def __call__(self, x: Floats) -> Floats:
        """Along the first axis."""
        if self.scales is not None:
            x = (x.T * self.scales).T
        if self.order is not None:
            x = x[self.order]
        if self.rotation is not None:
            size = len(self.rotation)
            x = (self.rotation @ x.reshape(len(x) // size, size, -1)).reshape(x.shape)
        return x

    def of_rows(self, x: Floats) -> Floats:
        """Along the last axis."""
        if self.scales is not None:
            x = x * self.scales
        if self.order is not None:
            x = np.take(x, self.order, axis=-1)
        if self.rotation is not None:
            x = (x.reshape(-1, len(self.rotation)) @ self.rotation.T).reshape(x.shape)
        return x

    def covariance(self, of: Floats) -> Floats:
        """Of a whole matrix, or of only its diagonal."""
        if of.ndim == 2:
            return np.ascontiguousarray(self(self(of).T))
        scales, rotation = (
            None if part is None else part**2 for part in (self.scales, self.rotation)
        )
        return Basis(scales, self.order, rotation)(of)


_SAME = Basis()


@dataclass(frozen=True)
class Transform:
    """By tensor name: the new basis of a matrix's output or input, and new values for norms."""

    kind: str
    outputs: Mapping[str, Basis] = field(default_factory=dict)
    inputs: Mapping[str, Basis] = field(default_factory=dict)
    vectors: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def tensors(self) -> list[str]:
        """Those whose basis it changes. The model need not have them all."""
        return list({**self.outputs, **self.inputs})

    def weight(self, tensor: str, values: Floats) -> Floats:
        values = self.outputs.get(tensor, _SAME)(values)
        return self.inputs.get(tensor, _SAME).dual.of_rows(values)

    def hessian(self, tensor: str, of: Hessian) -> Hessian:
        outputs = self.outputs.get(tensor, _SAME).dual.covariance(of.outputs)
        return Hessian(self.inputs.get(tensor, _SAME).covariance(of.inputs), outputs)

    def model(self, model: Model) -> Model:
        """It reads no weights until the new model does."""

        def source(name: str) -> Callable[[], Floats]:
            return lambda: self.weight(name, read(name))

        read = model.tensor
        sources = {name: source(name) for name in self.tensors if name in model.tensors}
        return replace(model, tensors={**model.tensors, **sources, **self.vectors})


@dataclass(frozen=True)
class Skipped:
    kind: str
    reason: str


Choice = Transform | list[Transform] | Skipped  # at most one of a list is applied
# For the named matrices, which share an input: each column's mean square weight, and its cost.
ColumnProfile = Callable[[list[str]], tuple[Floats, Floats]]


def joined(transforms: list[Transform]) -> Transform:
    """Of transforms that touch different tensors."""
    return Transform(
        "several",
        {name: basis for each in transforms for name, basis in each.outputs.items()},
        {name: basis for each in transforms for name, basis in each.inputs.items()},
        {name: values for each in transforms for name, values in each.vectors.items()},
    )


def rotate_residual(model: Model, seed: int, keep_hidden: bool) -> Transform | Skipped:
    """Each norm's gain moves into the matrices that read it, and the whole stream rotates."""
    kind, spec = RESIDUAL_ROTATION, model.spec
    if reason := _residual_obstacle(spec, keep_hidden):
        return Skipped(kind, reason)
    assert spec.final_norm  # without one, the last layer has norm_after
    rotation = Basis(rotation=_orthogonal(spec.dim, [seed, 0]))
    outputs: dict[str, Basis] = {}
    inputs, vectors = dict.fromkeys(("embed.weight", "position_embed.weight"), rotation), {}
    for name, norm, readers in [*_stream_norms(model), ("final_norm", spec.final_norm, ["head"])]:
        gain = _gain(model, name, norm)
        if np.abs(gain).min() < 1e-6:
            return Skipped(kind, "a norm switches a channel off")
        vectors[f"{name}.weight"] = np.full_like(gain, not norm.unit_offset)
        inputs |= {
            f"{reader}.weight": replace(rotation, scales=np.reciprocal(gain)) for reader in readers
        }
    for index in range(len(spec.layers)):
        for name in _WRITERS:
            outputs |= _with_bias(f"layers.{index}.{name}", rotation)
    return Transform(kind, outputs, inputs, vectors)


def _residual_obstacle(spec: ModelSpec, keep_hidden: bool) -> str | None:
    norms = filter(None, [spec.final_norm, *(layer.norm for layer in spec.layers)])
    if keep_hidden:
        return "scoring returns the hidden rows, which it would rotate"
    if spec.tied_head:
        return "the tied head would have to be stored apart from the embedding"
    if spec.embed_norm or any(
        layer.post_norm or layer.side or layer.norm_after for layer in spec.layers
    ):
        return "a norm scales each channel on its way into the stream"
    if any(norm.kind != "rms" or norm.bias for norm in norms):
        return "the norms subtract a mean or add a bias"
    if not all(_used_alike(spec, index) for index, _ in _own_layers(spec)):
        return _SHARED_DIFFERENTLY
    return None


def rotate_values(model: Model, seed: int) -> Iterator[Transform | Skipped]:
    """Rotates every head's values, and rotates them back in the output projection."""
    kind = "value rotation"
    lenders = {getattr(layer.mixer, "cache_from", None) for layer in model.spec.layers}
    for index, layer in _own_layers(model.spec):
        if not isinstance(mixer := layer.mixer, AttentionSpec):
            continue
        if mixer.latent:
            yield Skipped(kind, "the values come from a latent")
        elif mixer.v_norm:
            yield Skipped(kind, "a norm scales each dimension of the values")
        elif mixer.cache_from is not None or index in lenders:
            yield Skipped(kind, "layers share the values")
        elif mixer.gate and not mixer.gate_per_head:
            yield Skipped(kind, "each dimension of the values has a gate of its own")
        elif not _used_alike(model.spec, index):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
        else:
            rotation, prefix = (
                Basis(rotation=_orthogonal(mixer.v_dim, [seed, 1, index])),
                f"layers.{index}",
            )
            outputs = _with_bias(f"{prefix}.attn.v", rotation)
            yield Transform(kind, outputs, {f"{prefix}.attn.out.weight": rotation})


def balance_norms(model: Model, profile: ColumnProfile) -> Iterator[Choice]:
    """Moves a scale for each channel between a norm and the matrices that read it."""
    kind = "norm balancing"
    for name, norm, readers in _stream_norms(model):
        if not _used_alike(model.spec, int(name.split(".")[1])):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        tensors = [f"{reader}.weight" for reader in readers]
        yield [
            Transform(
                kind,
                {f"{name}.bias": basis},
                dict.fromkeys(tensors, basis),
                _scaled_norm(model, name, norm, basis),
            )
            for basis in _balances(*profile(tensors))
        ]


def sort_ffn(model: Model, profile: ColumnProfile) -> Iterator[Choice]:
    """Groups the hidden channels by what their errors cost. Gated ones are also balanced."""
    kind = "FFN sorting"
    for index, layer in _own_layers(model.spec):
        if not _used_alike(model.spec, index):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        prefix = f"layers.{index}.ffn"
        power, costs = profile([f"{prefix}.down.weight"])
        order = Basis(order=np.argsort(-power * costs, kind="stable"))
        bases = [replace(basis, order=order.order) for basis in _balances(power, costs)]
        yield [
            Transform(
                kind,
                _with_bias(f"{prefix}.gate", order) | _with_bias(f"{prefix}.up", basis),
                {f"{prefix}.down.weight": basis},
            )
            for basis in (bases if layer.ffn.gated else [order])
        ]


def balance_values(model: Model, profile: ColumnProfile) -> Iterator[Choice]:
    """Moves a scale for each dimension between the values and the output projection."""
    kind = "value balancing"
    for index, mixer in _own_caches(model.spec):
        prefix, users = f"layers.{index}.attn", _cache_users(model.spec, index)
        if mixer.latent:
            yield Skipped(kind, "the values come from a latent")
            continue
        if users is None:
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        heads, choice = 1 if mixer.v_norm else mixer.v_heads, []  # they share a norm's weight
        outs = {f"layers.{i}.attn.out.weight": user for i, user in users.items()}
        pooled = sum(
            np.reshape(profile([out]), (2, heads, -1, mixer.v_dim)).mean(axis=2) for out in outs
        )
        for basis in _balances(*np.reshape(pooled, (2, -1))):
            assert basis.scales is not None
            scales = basis.scales.reshape(heads, -1)
            inputs = {out: _for_heads(scales, user.n_heads) for out, user in outs.items()}
            outputs, vectors = _scaled_heads(model, f"{prefix}.v", mixer.v_norm, scales, heads)
            choice.append(Transform(kind, outputs, inputs, vectors))
        yield choice


def balance_keys(model: Model, caches: Mapping[str, Floats]) -> Iterator[Transform | Skipped]:
    """Moves a scale for each rotary pair between the keys and the queries.

    A cached key has one step, which its largest dimension sets, while a query has bits to spare.
    `caches` has the mean square and the cost of each dimension, [2, heads, dim].
    """
    kind = "key balancing"
    for index, mixer in _own_caches(model.spec):
        users = _cache_users(model.spec, index)
        if mixer.latent:
            yield Skipped(kind, "the keys come from a latent")
            continue
        if users is None or any(bool(u.qk_norm) != bool(mixer.qk_norm) for u in users.values()):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        sharing = [i for i, layer in enumerate(model.spec.layers) if layer.weights_from == index]
        both = sum(caches[f"layers.{i}.attn.k_cache"].astype(np.float64) for i in [index, *sharing])
        both = np.mean(both, axis=1, keepdims=True) if mixer.qk_norm else np.asarray(both)
        partners = {_partners(model.spec.layers[i].mixer) for i in [*users, *sharing]}
        if len(turned := partners - {tuple(range(mixer.head_dim))}) > 1:
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        power, costs = both + both[..., list((turned or partners).pop())]
        # The least of sqrt(sum(power^2)) * sum(cost): a head's squared absmax, times its cost.
        divisors = np.stack([_balance(p, c, 1 / 3) for p, c in zip(power, costs, strict=True)])
        scales, heads = np.reciprocal(divisors), len(divisors)
        outputs, vectors = _scaled_heads(
            model, f"layers.{index}.attn.k", mixer.qk_norm, scales, heads
        )
        for i, user in users.items():
            query = f"layers.{i}.attn.q"
            rows, gains = _scaled_heads(model, query, user.qk_norm, divisors, user.n_heads)
            outputs, vectors = outputs | rows, vectors | gains
        yield Transform(kind, outputs, {}, vectors)


def _partners(mixer: MixerSpec) -> tuple[int, ...]:
    """For each dimension of a head, the one that it turns with, or itself."""
    assert isinstance(mixer, AttentionSpec)
    partners = np.arange(mixer.head_dim)
    if rope := mixer.rope:
        pairs = (rope.dims or mixer.head_dim) // 2
        own = partners[: 2 * pairs]
        own[:] = own ^ 1 if rope.interleaved else (own + pairs) % (2 * pairs)
    return tuple(partners)


def _own_caches(spec: ModelSpec) -> Iterator[tuple[int, AttentionSpec]]:
    for index, layer in _own_layers(spec):
        if isinstance(layer.mixer, AttentionSpec) and layer.mixer.cache_from is None:
            yield index, layer.mixer


def _cache_users(spec: ModelSpec, index: int) -> dict[int, AttentionSpec] | None:
    """The layers whose weights read a layer's caches. None if a scale could not reach them all."""
    owners = [
        i if each.weights_from is None else each.weights_from for i, each in enumerate(spec.layers)
    ]
    users, others = {}, set()
    for i, layer in enumerate(spec.layers):
        if isinstance(mixer := layer.mixer, AttentionSpec):
            if owners[i if mixer.cache_from is None else mixer.cache_from] == index:
                users[owners[i]] = mixer
            else:
                others.add(owners[i])
    is_sound = not others & users.keys() and all(_used_alike(spec, i) for i in users)
    return users if is_sound else None


def _for_heads(scales: Floats, n_heads: int) -> Basis:
    """From [fewer heads, dim]: neighbouring heads share theirs."""
    return Basis(scales=np.repeat(scales, n_heads // len(scales), axis=0).ravel())


def _scaled_heads(
    model: Model, projection: str, norm: NormSpec | None, scales: Floats, n_heads: int
) -> tuple[dict[str, Basis], dict[str, Floats]]:
    """The outputs and vectors that scale a projection's heads, after any norm of theirs."""
    if norm is None:
        return _with_bias(projection, _for_heads(scales, n_heads)), {}
    basis, name = Basis(scales=scales[0]), f"{projection}_norm"
    return {f"{name}.bias": basis}, _scaled_norm(model, name, norm, basis)


def _scaled_norm(model: Model, name: str, norm: NormSpec, basis: Basis) -> dict[str, Floats]:
    return {f"{name}.weight": basis(_gain(model, name, norm)) - np.float32(norm.unit_offset)}


def _balances(power: Floats, costs: Floats) -> list[Basis]:
    return [Basis(scales=_balance(power, costs, strength)) for strength in _STRENGTHS]


def _balance(power: Floats, costs: Floats, strength: float) -> Floats:
    """Divisors after which each channel's power is its importance, to the power of `strength`.

    Importance is power times cost. No scale changes that, so the result does not depend on how
    the checkpoint happened to scale a channel.
    """
    importance = power.astype(np.float64) * costs
    if not (typical := np.median(importance)):
        return np.ones(len(power), np.float32)
    scales = np.sqrt(power / np.maximum(importance / typical, _LEAST_IMPORTANCE) ** strength)
    return np.clip(scales / np.median(scales), 1 / _SCALE_LIMIT, _SCALE_LIMIT).astype(np.float32)


_SHARED_DIFFERENTLY = "layers that share weights use them in different ways"


def _own_layers(spec: ModelSpec) -> list[tuple[int, LayerSpec]]:
    return [(index, layer) for index, layer in enumerate(spec.layers) if layer.weights_from is None]


def _used_alike(spec: ModelSpec, index: int) -> bool:
    """Whether the layers that borrow this one's weights have the same wiring."""

    def wiring(layer: LayerSpec) -> object:
        mixer = layer.mixer
        if isinstance(mixer, AttentionSpec):
            mixer = replace(mixer, rope=None, window=None, mask_size=None, scale=None)
        return mixer, layer.ffn, layer.norm, layer.norm_after

    borrowers = [layer for layer in spec.layers if layer.weights_from == index]
    return all(wiring(layer) == wiring(spec.layers[index]) for layer in borrowers)


def _stream_norms(model: Model) -> Iterator[tuple[str, NormSpec, list[str]]]:
    """The layers' norms of the residual stream, each with the projections that read it."""
    for index, layer in _own_layers(model.spec):
        if layer.norm_after:  # the stream itself reads them
            continue
        mixer, prefix = layer.mixer, f"layers.{index}."
        names = ["q_down", "kv_down", "k", "v", "gate", "index_k", "index_weights"]
        if not (isinstance(mixer, AttentionSpec) and mixer.latent and mixer.latent.q_rank):
            names += ["q", "index_q"]
        for norm, readers in (
            ("mixer_norm", [*_OTHER_READERS, *(f"attn.{name}" for name in names)]),
            ("ffn_norm", ["ffn.gate", "ffn.up"]),
        ):
            present = [prefix + n for n in readers if f"{prefix}{n}.weight" in model.tensors]
            yield prefix + norm, layer.norm, present


def _gain(model: Model, name: str, norm: NormSpec) -> Floats:
    return model.tensor(f"{name}.weight") + np.float32(norm.unit_offset)


def _with_bias(projection: str, basis: Basis) -> dict[str, Basis]:
    return {f"{projection}.weight": basis, f"{projection}.bias": basis}


def _orthogonal(size: int, seed: list[int]) -> Floats:
    """A uniformly random one."""
    q, r = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, size)))
    return (q * np.sign(np.diagonal(r))).astype(np.float32)
