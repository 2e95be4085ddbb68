"""Rotary position embedding, from a phase step per frequency and one sine table."""

import math
from dataclasses import dataclass

import numpy as np

from edgellm.graph.numerics import Block, Floats, Ints, lookup, mul_q16
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, Rows, View, merge_heads, split_heads


@dataclass(frozen=True, kw_only=True)
class Rope(Op):
    """Rotates the first `pairs` pairs of each head by position * phases[pair], times `gain`."""

    x: View
    phases: str
    n_heads: int
    pairs: int
    interleaved: bool = False
    gain: float = 1.0
    limit: int | None = None  # later positions are held to this one

    def _positions(self, rows: Rows) -> Ints:
        return np.minimum(rows.positions, self.limit or rows.end)[:, None, None]

    @property
    def gain_fixed(self) -> tuple[int, int]:
        """(g, s) with gain = g * 2^(s - 15), g at most 2^15 and s not negative."""
        fraction, exponent = math.frexp(self.gain)
        shift = max(exponent - (fraction == 0.5), 0)
        return round(math.ldexp(self.gain, 15 - shift)), shift

    def _halves(self) -> tuple[slice, slice]:
        if self.interleaved:
            return slice(0, 2 * self.pairs, 2), slice(1, 2 * self.pairs, 2)
        return slice(0, self.pairs), slice(self.pairs, 2 * self.pairs)

    def run_float(self, env: FloatEnv) -> Floats:
        x = split_heads(env.read(self.x), self.n_heads)
        angles = self._positions(env.rows) * env.real(self.phases)
        cos, sin = ((f(angles) * self.gain).astype(np.float32) for f in (np.cos, np.sin))
        a, b = self._halves()
        out = x.copy()
        out[..., a] = x[..., a] * cos - x[..., b] * sin
        out[..., b] = x[..., b] * cos + x[..., a] * sin
        return merge_heads(out)

    def run_exact(self, env: ExactEnv) -> Block:
        source, sine = env.read(self.x), env.ints("table.sine")
        x = split_heads(source.mantissas, self.n_heads)
        gain, shift = self.gain_fixed
        angle = (self._positions(env.rows) * env.ints(self.phases) + 0x8000) >> 16
        cos, sin = ((lookup(sine, (angle + by) & 0xFFFF) * gain) >> 15 for by in (0x4000, 0))
        a, b = self._halves()
        out = x >> (1 + shift)
        out[..., a] = mul_q16(x[..., a], cos) - mul_q16(x[..., b], sin)
        out[..., b] = mul_q16(x[..., b], cos) + mul_q16(x[..., a], sin)
        return Block(merge_heads(out), source.exponents + 1 + shift)
