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
from edgellm.spec import AttentionSpec, LayerSpec, ModelSpec, NormSpec

_WRITERS = ("attn.out", "conv.out", "delta.out", "ffn.down")
_OTHER_READERS = ("conv.in", "delta.qkv", "delta.gate", "delta.beta", "delta.step")
_SCALE_LIMIT = 8  # no channel is stretched or shrunk by more, as activations must stay in int8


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

    def touches(self, tensor: str) -> bool:
        return tensor in self.outputs or tensor in self.inputs

    def weight(self, tensor: str, values: Floats) -> Floats:
        values = self.outputs.get(tensor, _SAME)(values)
        return np.ascontiguousarray(self.inputs.get(tensor, _SAME).dual(values.T).T)

    def hessian(self, tensor: str, of: Hessian) -> Hessian:
        outputs = self.outputs.get(tensor, _SAME).dual.covariance(of.outputs)
        return Hessian(self.inputs.get(tensor, _SAME).covariance(of.inputs), outputs)

    def model(self, model: Model) -> Model:
        """It reads no weights until the new model does."""

        def source(name: str) -> Callable[[], Floats]:
            return lambda: self.weight(name, read(name))

        read = model.tensor
        sources = {name: source(name) for name in model.tensors if self.touches(name)}
        return replace(model, tensors={**model.tensors, **sources, **self.vectors})


@dataclass(frozen=True)
class Skipped:
    kind: str
    reason: str


# For the named matrices, which share an input: each column's mean square weight, and its cost.
ColumnProfile = Callable[[list[str]], tuple[Floats, Floats]]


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


def balance_norms(model: Model, profile: ColumnProfile) -> Iterator[Transform | Skipped]:
    """Moves a scale for each channel between a norm and the matrices that read it."""
    kind = "norm balancing"
    for name, norm, readers in _stream_norms(model):
        if not _used_alike(model.spec, int(name.split(".")[1])):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        tensors = [f"{reader}.weight" for reader in readers]
        basis = Basis(scales=_balance(*profile(tensors)))
        gain = basis(_gain(model, name, norm)) - np.float32(norm.unit_offset)
        outputs, inputs = {f"{name}.bias": basis}, dict.fromkeys(tensors, basis)
        yield Transform(kind, outputs, inputs, {f"{name}.weight": gain})


def sort_ffn(model: Model, profile: ColumnProfile) -> Iterator[Transform | Skipped]:
    """Groups the hidden channels by what their errors cost. Gated ones are also balanced."""
    kind = "FFN sorting"
    for index, layer in _own_layers(model.spec):
        if not _used_alike(model.spec, index):
            yield Skipped(kind, _SHARED_DIFFERENTLY)
            continue
        prefix = f"layers.{index}.ffn"
        power, costs = profile([f"{prefix}.down.weight"])
        order = Basis(order=np.argsort(-power * costs, kind="stable"))
        basis = replace(order, scales=_balance(power, costs)) if layer.ffn.gated else order
        outputs = _with_bias(f"{prefix}.gate", order) | _with_bias(f"{prefix}.up", basis)
        yield Transform(kind, outputs, {f"{prefix}.down.weight": basis})


def _balance(power: Floats, costs: Floats) -> Floats:
    """Scales for an input that even out its weights, and leave costly ones somewhat larger."""
    size, cost = (x / (x.mean() or 1) + 1e-4 for x in (power, costs))
    scales = size**0.4 / cost**0.1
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
