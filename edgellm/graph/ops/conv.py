"""The short causal convolution of convolutional mixers."""

from dataclasses import dataclass

import numpy as np

from edgellm.graph.numerics import Block, Floats, align, mul_q16
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, State, View


@dataclass(frozen=True, kw_only=True)
class ShortConv(Op):
    """out[t] = sum_k weight[k] * x[t - (taps - 1) + k], channel by channel.

    Its state is the last taps - 1 rows of x. Rows before the first token are zero.
    """

    x: View
    weight: str  # [taps, width]
    taps: int

    @property
    def history(self) -> str:
        return f"{self.out}/history"

    @property
    def state(self) -> tuple[State]:
        return (State(self.history, "fixed", (self.taps - 1, self.width), "row"),)

    def run_float(self, env: FloatEnv) -> Floats:
        x, weight = env.read(self.x), env.real(self.weight)
        n_rows = x.shape[1]
        before = env.state.get(
            self.history, np.zeros((len(x), self.taps - 1, self.width), np.float32)
        )
        rows = np.concatenate([before, x], axis=1)
        env.state[self.history] = rows[:, n_rows:]
        return np.sum([rows[:, k : k + n_rows] * weight[k] for k in range(self.taps)], axis=0)

    def run_exact(self, env: ExactEnv) -> Block:
        x, weight = env.read(self.x), env.fixed(self.weight)
        n_rows = len(x.exponents)
        zeros = np.zeros((self.taps - 1, self.width), np.int64)
        before = env.state.get(self.history, Block(zeros, zeros[:, 0]))
        mantissas = np.concatenate([before.mantissas, x.mantissas])
        exponents = np.concatenate([before.exponents, x.exponents])
        env.state[self.history] = Block(mantissas[n_rows:], exponents[n_rows:])
        taps, exponent = align(
            [Block(mantissas[k:][:n_rows], exponents[k:][:n_rows]) for k in range(self.taps)],
            headroom=(self.taps - 1).bit_length(),
        )
        total = mul_q16(np.stack(taps), weight.values.reshape(self.taps, 1, -1)).sum(axis=0)
        return Block(total, exponent + weight.exponent + 16)
