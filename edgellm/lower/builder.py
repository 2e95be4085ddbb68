"""Emits ops and the constants that they read. It knows matrices and norms, but not layers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph import RealSource, ops, tables
from edgellm.graph.constants import Constant, Encoding, group_count
from edgellm.graph.formats import WeightType
from edgellm.graph.numerics import GROUP
from edgellm.graph.ops import View
from edgellm.graph.ops.gate import Function
from edgellm.model import Model
from edgellm.spec import NormSpec
from edgellm.tensors import tensor_shapes

Rearrange = Callable[[NDArray[np.float32]], NDArray[np.float32]]


@dataclass(frozen=True)
class Scope:
    """Name prefixes. They differ for a layer that uses another layer's weights."""

    steps: str = ""
    weights: str = ""


class Builder:
    def __init__(self, model: Model, weight_type: Callable[[str], WeightType]) -> None:
        self.model = model
        self.weight_type = weight_type
        self.shapes = tensor_shapes(model.spec)
        self.scope = Scope()
        self.ops: list[ops.Op] = []
        self.constants: dict[str, Constant] = {}
        self.reals: dict[str, RealSource] = {}

    def emit(self, kind: type[ops.Op], name: str, width: int, **fields: Any) -> View:
        self.ops.append(kind(out=self.scope.steps + name, width=width, **fields))
        return self.ops[-1].view

    def constant(self, name: str, constant: Constant, source: RealSource) -> str:
        self.constants.setdefault(name, constant)
        self.reals.setdefault(name, source)
        return name

    def table(self, name: str) -> None:
        self.constant(f"table.{name}", Constant("table", (257,)), lambda: tables.table(name))

    def tensor(
        self,
        name: str,
        encoding: Encoding,
        rearrange: Rearrange = lambda values: values,
        shape: tuple[int, ...] | None = None,
        variant: str = "",
        blocks: int = 1,
    ) -> str:
        """A constant made from one of the model's tensors. `variant` tells its uses apart."""
        name = self.scope.weights + name
        constant = Constant(encoding, shape or self.shapes[name], (name,), blocks)
        return self.constant(name + variant, constant, lambda: rearrange(self.model.tensor(name)))

    def matrix(self, name: str, **how: Any) -> str:
        name = f"{name}.weight"
        return self.tensor(name, self.weight_type(self.scope.weights + name), **how)

    def quantize(self, name: str, x: View, blocks: int = 1) -> View:
        width = blocks * group_count(x.width // blocks) * GROUP
        return self.emit(ops.Quantize, f"{name}.input", width, x=x, blocks=blocks)

    def multiply(self, name: str, x: View, weight: str) -> View:
        """`x` is a Quantize."""
        matrix = self.constants[weight]
        return self.emit(
            ops.Linear, name, matrix.shape[0], x=x, weight=weight, blocks=matrix.blocks
        )

    def project(self, block: str, x: View, names: list[str], scale: float = 1) -> dict[str, View]:
        """Several projections of one Quantize. Neighbours of one type become a single matrix."""
        prefix = f"{self.scope.weights}{block}."
        results = {}
        for kind, run in groupby(names, lambda name: self.weight_type(f"{prefix}{name}.weight")):
            parts = list(run)
            label = f"{block}.{'+'.join(parts)}"
            weight = self._stack(label, [prefix + part for part in parts], "weight", kind, scale)
            out = self.multiply(label, x, weight)
            if any(f"{prefix}{part}.bias" in self.shapes for part in parts):
                bias = self._stack(label, [prefix + part for part in parts], "bias", "row", scale)
                out = self.add_constant(f"{label}.bias_add", out, bias)
            start = 0
            for part in parts:
                results[part] = out.part(start, self.shapes[f"{prefix}{part}.weight"][0])
                start += results[part].width
        return results

    def _stack(
        self, label: str, parts: list[str], role: str, encoding: Encoding, scale: float
    ) -> str:
        shapes = [self.shapes[f"{part}.weight"][: 2 if role == "weight" else 1] for part in parts]
        names = [f"{part}.{role}" for part in parts]

        def stack() -> NDArray[np.float32]:
            pieces = [
                self.model.tensor(name) if name in self.shapes else np.zeros(shape, np.float32)
                for name, shape in zip(names, shapes, strict=True)
            ]
            return np.concatenate(pieces) * np.float32(scale)

        shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
        constant = Constant(encoding, shape, tuple(name for name in names if name in self.shapes))
        name = f"{self.scope.weights}{label}.{role}{_times(scale)}"
        return self.constant(name, constant, stack)

    def linear(self, block: str, name: str, x: View, scale: float = 1) -> View:
        return self.project(block, self.quantize(f"{block}.{name}", x), [name], scale)[name]

    def convolve(self, name: str, x: View, taps: int) -> View:
        weight = self.tensor(f"{name}.weight", "vector", lambda w: w.T, (taps, x.width))
        return self.emit(ops.ShortConv, name, x.width, x=x, weight=weight, taps=taps)

    def add_constant(self, name: str, x: View, row: str) -> View:
        return self.emit(ops.Add, name, x.width, a=x, b=View(row, x.width))

    def norm(
        self, name: str, x: View, spec: NormSpec | None, n_heads: int = 1, scale: float = 1
    ) -> View:
        if spec is None:
            return x
        self.table("rsqrt")
        variant = ".plus_one" * spec.unit_offset + _times(scale)
        weight = self.tensor(
            f"{name}.weight", "vector", lambda w: (w + spec.unit_offset) * scale, variant=variant
        )
        center = spec.kind == "layer"
        out = self.emit(
            ops.Norm,
            name,
            x.width,
            x=x,
            weight=weight,
            eps=spec.eps,
            n_heads=n_heads,
            center=center,
        )
        if not spec.bias:
            return out
        bias = self.tensor(
            f"{name}.bias", "row", lambda b: np.tile(b, n_heads) * scale, (x.width,), _times(scale)
        )
        return self.add_constant(f"{name}.bias_add", out, bias)

    def gate(self, name: str, x: View, function: Function, other: View | None = None) -> View:
        out = self.emit(ops.Gate, name, (other or x).width, x=x, function=function, other=other)
        gate = self.ops[-1]
        if isinstance(gate, ops.Gate) and gate.lut:
            self.table(gate.lut)
        return out


def _times(scale: float) -> str:
    return "" if scale == 1 else f".times_{scale:.9g}"
