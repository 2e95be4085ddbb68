"""RMSNorm and LayerNorm, over a whole row or over each head."""

import math
from dataclasses import dataclass

import numpy as np

from edgellm.graph.numerics import (
    Block,
    Floats,
    bit_length,
    lookup,
    magnitude,
    mul_q16,
    shift_down,
    split_scale,
)
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, View, merge_heads, split_heads


@dataclass(frozen=True, kw_only=True)
class Norm(Op):
    """weight * x / sqrt(mean(x^2) + eps), after taking the mean off x if `center`."""

    x: View
    weight: str
    eps: float
    n_heads: int = 1
    center: bool = False

    @property
    def size(self) -> int:
        return self.width // self.n_heads

    @property
    def eps_sum(self) -> tuple[int, int]:
        """What eps adds to the sum of squares."""
        return split_scale(max(self.eps, 1e-60) * self.size, 30)

    @property
    def root_size(self) -> tuple[int, int]:
        return split_scale(math.sqrt(self.size))

    @property
    def mean_factor(self) -> tuple[int, int]:
        """(f, s) such that ((sum >> s) * f) >> 31 is half the mean."""
        shift = (self.size - 1).bit_length()
        return 2 ** (30 + shift) // self.size, shift

    def run_float(self, env: FloatEnv) -> Floats:
        x = split_heads(env.read(self.x), self.n_heads)
        if self.center:
            x = x - x.mean(axis=-1, keepdims=True)
        variance = np.mean(x * x, axis=-1, keepdims=True)
        return merge_heads(x / np.sqrt(variance + np.float32(self.eps)) * env.real(self.weight))

    def run_exact(self, env: ExactEnv) -> Block:
        source, weight = env.read(self.x), env.fixed(self.weight)
        x = split_heads(source.mantissas, self.n_heads)
        up = 30 - magnitude(x)
        x, exponent = x << up[..., None], source.exponents[:, None] - up
        if self.center:
            factor, shift = self.mean_factor
            x = (x >> 1) - (((x.sum(axis=-1, keepdims=True) >> shift) * factor) >> 31)
            up = 30 - magnitude(x)
            x, exponent = x << up[..., None], exponent + 1 - up

        # The sum of squares plus eps, as total * 2^power with an even power and a 32-bit total.
        squares = ((x >> 15) ** 2).sum(axis=-1)
        dropped = np.maximum(bit_length(squares) - 30, 0)
        eps, eps_power = self.eps_sum[0], self.eps_sum[1] - 2 * (exponent + 15)
        power = np.maximum(dropped, eps_power)
        power += power & 1
        total = shift_down(squares >> dropped, power - dropped) + shift_down(eps, power - eps_power)
        total = np.maximum(total, 2**27)
        spare = (32 - bit_length(total)) & ~1
        half_power = (power - spare) >> 1

        root, root_exponent = self.root_size
        inverse = (lookup(env.ints("table.rsqrt"), (total << spare) >> 16) * root) >> 15
        out = mul_q16(mul_q16(x, inverse[..., None]), weight.values)
        base = root_exponent + weight.exponent + 2
        if self.n_heads == 1:
            return Block(merge_heads(out), base - half_power[:, 0])
        # Heads share a row's exponent. half_power is never below -2, so this one suits them all.
        out = shift_down(out, half_power[..., None] + 2)
        return Block(merge_heads(out), np.full(len(out), base + 2))
