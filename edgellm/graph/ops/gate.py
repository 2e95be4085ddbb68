"""Activation functions, and the products that they gate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgellm.graph.numerics import Block, Floats, Ints, lookup, magnitude, mul_q16, shift_down
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, View
from edgellm.graph.tables import LUTS
from edgellm.spec import Activation

Function = Activation | Literal["identity", "sigmoid", "softplus"]
Form = Literal["identity", "relu", "relu2", "lut", "times_lut", "relu_plus_lut"]

_FORMS: dict[Function, tuple[Form, str | None]] = {
    "identity": ("identity", None),
    "relu": ("relu", None),
    "relu2": ("relu2", None),
    "sigmoid": ("lut", "sigmoid"),
    "silu": ("times_lut", "sigmoid"),
    "gelu": ("times_lut", "gelu"),
    "gelu_tanh": ("times_lut", "gelu_tanh"),
    "quick_gelu": ("times_lut", "quick_gelu"),
    "softplus": ("relu_plus_lut", "softplus"),
}


@dataclass(frozen=True, kw_only=True)
class Gate(Op):
    """function(x) * other. A narrower x is stretched, so that one value gates a whole head."""

    x: View
    function: Function
    other: View | None = None

    @property
    def form(self) -> Form:
        return _FORMS[self.function][0]

    @property
    def lut(self) -> str | None:
        return _FORMS[self.function][1]

    @property
    def repeat(self) -> int:
        return self.width // self.x.width

    def run_float(self, env: FloatEnv) -> Floats:
        gate = self.activate_float(env.read(self.x))
        return gate * env.read(self.other) if self.other else gate

    def activate_float(self, x: Floats) -> Floats:
        lut = LUTS[self.lut][0](x) if self.lut else x
        match self.form:
            case "identity" | "lut":
                gate = lut
            case "relu":
                gate = np.maximum(x, 0)
            case "relu2":
                gate = np.maximum(x, 0) ** 2
            case "times_lut":
                gate = x * lut
            case "relu_plus_lut":
                gate = np.maximum(x, 0) + lut
        gate = np.repeat(gate, self.repeat, axis=-1) if self.repeat > 1 else gate
        return np.asarray(gate, np.float32)

    def run_exact(self, env: ExactEnv) -> Block:
        source = env.read(self.x)
        drop = np.maximum(magnitude(source.mantissas) - 15, 0)
        gate, exponent = self._activate(
            env, source.mantissas >> drop[:, None], (source.exponents + drop)[:, None]
        )
        if self.other is None:
            return Block(gate, exponent[:, 0])
        other = env.read(self.other)
        product = mul_q16(other.mantissas, np.repeat(gate, self.repeat, axis=-1))
        return Block(product, other.exponents + exponent[:, 0] + 16)

    def _activate(self, env: ExactEnv, x: Ints, exponent: Ints) -> tuple[Ints, Ints]:
        """From 16-bit mantissas to 16-bit mantissas."""
        lut = x
        if self.lut:
            left = exponent + 15 - LUTS[self.lut][1]
            index = np.clip(shift_down(x << np.clip(left, 0, 15), -left), -32768, 32767)
            lut = lookup(env.ints(f"table.{self.lut}"), index + 32768)
        match self.form:
            case "identity":
                return x, exponent
            case "relu":
                return np.maximum(x, 0), exponent
            case "relu2":
                return np.maximum(x, 0) ** 2 >> 15, 2 * exponent + 15
            case "lut":
                return lut, np.full_like(exponent, -15)
            case "times_lut":
                return (x * lut) >> 15, exponent
            case "relu_plus_lut":
                joint = np.maximum(exponent + 1, -14)
                relu = shift_down(np.maximum(x, 0), joint - exponent)
                return relu + shift_down(lut, joint + 15), joint
