"""The gated delta rule: linear attention, with a state of fixed size in place of a cache."""

from dataclasses import dataclass

import numpy as np

from edgellm.graph.numerics import (
    NO_EXPONENT,
    Block,
    Floats,
    Ints,
    align,
    lookup,
    magnitude,
    mul_q16,
)
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, State, View, merge_heads, split_heads

_UNIT_LIMIT = 2**15 - 1
_STEP_BITS = 22  # fractional bits of a step, and of the logarithm of a decay
_STEP_LIMIT = 128 << _STEP_BITS
_FADED = 32 << _STEP_BITS  # e to the minus this is 0 in 30 bits


@dataclass(frozen=True, kw_only=True)
class Delta(Op):
    """Each head keeps a matrix S, [value dimensions, key dimensions], which starts as zeros:

        S = S * exp(-rate * softplus(step))
        S = S + outer(beta * (v - S @ k), k)
        out = S @ q

    q, k and beta lie within [-1, 1]. Neighbouring heads may share one head of q and k.
    """

    q: View
    k: View
    v: View
    beta: View  # these three have a value for each head
    step: View
    rate: View  # a constant
    n_key_heads: int

    @property
    def n_heads(self) -> int:
        return self.beta.width

    @property
    def key_dim(self) -> int:
        return self.k.width // self.n_key_heads

    @property
    def value_dim(self) -> int:
        return self.width // self.n_heads

    @property
    def memory(self) -> str:
        return f"{self.out}/memory"

    @property
    def state(self) -> tuple[State]:
        """The rows of every head's S. None depends on another, and each has its own exponent."""
        return (State(self.memory, "fixed", (self.width, self.key_dim), "row"),)

    def float_operands(self, env: FloatEnv) -> tuple[Floats, ...]:
        """q, k, v, beta and the decay, each [batch, rows, heads, its size or 1]."""
        share = self.n_heads // self.n_key_heads
        q, k = (
            np.repeat(split_heads(env.read(view), self.n_key_heads), share, axis=-2)
            for view in (self.q, self.k)
        )
        decay = np.exp(-env.read(self.rate) * np.logaddexp(env.read(self.step), 0))
        v, beta = split_heads(env.read(self.v), self.n_heads), env.read(self.beta)
        return q, k, v, beta[..., None], decay[..., None]

    def run_float(self, env: FloatEnv) -> Floats:
        q, k, v, beta, decay = self.float_operands(env)
        zeros = np.zeros((len(v), self.n_heads, self.value_dim, self.key_dim), np.float32)
        memory, out = env.state.get(self.memory, zeros), np.empty_like(v)
        for row in range(v.shape[1]):
            memory = memory * decay[:, row, ..., None]
            change = beta[:, row] * (v[:, row] - np.vecdot(memory, k[:, row, :, None]))
            memory += change[..., None] * k[:, row, :, None]
            out[:, row] = np.vecdot(memory, q[:, row, :, None])
        env.state[self.memory] = memory
        return merge_heads(out)

    def run_exact(self, env: ExactEnv) -> Block:
        def each_row_of_s(values: Ints) -> Ints:
            return np.repeat(values, self.width // len(values), axis=0)

        q, k = (
            split_heads(_fixed(env.read(view), 15, _UNIT_LIMIT), self.n_key_heads)
            for view in (self.q, self.k)
        )
        beta, v = _fixed(env.read(self.beta), 15, _UNIT_LIMIT), env.read(self.v)
        decays = self._decays(env)
        zeros = np.zeros((self.width, self.key_dim), np.int64)
        memory = env.state.get(self.memory, Block(zeros, zeros[:, 0]))
        sums, exponents = np.empty_like(v.mantissas), np.empty_like(v.mantissas)
        for row, value in enumerate(v.mantissas):
            key, decay = each_row_of_s(k[row]), each_row_of_s(decays[row])[:, None]
            recalled = (_dot(memory.mantissas, key)[:, None] * decay) >> 30
            wanted = Block(value[:, None], np.full(self.width, v.exponents[row]))
            (a, b), exponent = align([wanted, Block(recalled, memory.exponents + 10)], headroom=1)
            change = Block(mul_q16(a - b, each_row_of_s(beta[row])[:, None]), exponent + 1)
            (old, new), exponent = align([memory, change], headroom=1)
            kept = mul_q16(2 * old, decay >> 15) + (mul_q16(2 * old, decay & 0x7FFF) >> 15)
            memory = Block(kept + mul_q16(2 * new, key), exponent)
            sums[row] = _dot(memory.mantissas, each_row_of_s(q[row]))
            exponents[row] = exponent + 10
        env.state[self.memory] = memory
        return _on_one_exponent(sums, exponents)

    def _decays(self, env: ExactEnv) -> Ints:
        """With 30 fractional bits. A head that remembers for long needs far more than a table's."""
        step, rate = _fixed(env.read(self.step), _STEP_BITS, _STEP_LIMIT), env.read(self.rate)
        tail = _exp_of_minus(np.abs(step))
        ratio = lookup(env.ints("table.log1p"), np.minimum(tail >> 14, 65535))
        softplus = (np.maximum(step, 0) << 8) + ((tail * ratio) >> 15)
        shift = np.clip(2 - rate.exponents[:, None], 0, 62)
        return np.minimum(_exp_of_minus((softplus * (rate.mantissas >> 6)) >> shift), 2**30 - 1)


def _dot(rows: Ints, units: Ints) -> Ints:
    """Its exponent is 10 above that of the rows."""
    return mul_q16(rows, units).sum(axis=-1) >> 9


def _fixed(x: Block, bits: int, limit: int) -> Ints:
    """Rounded to that many fractional bits, and held to the limit."""
    left = x.exponents[:, None] + bits + 1
    halves = x.mantissas << np.clip(left, 0, 31) >> np.clip(-left, 0, 31)
    return (np.clip(halves, -2 * limit, 2 * limit) + 1) >> 1


def _exp_of_minus(x: Ints) -> Ints:
    """From 22 fractional bits to 30: three terms of the series at x / 256, squared eight times."""
    x = np.clip(x, 0, _FADED)
    result = 2**30 - x + ((x * x) >> 31)
    for _ in range(8):
        result = (result * result) >> 30
    return result


def _on_one_exponent(values: Ints, exponents: Ints) -> Block:
    """From an exponent for each value."""
    bits = magnitude(values[..., None])
    tops = np.where(bits > 0, np.maximum(exponents + bits, NO_EXPONENT), NO_EXPONENT)
    top = tops.max(axis=1, keepdims=True)
    return Block(values << (30 - bits) >> np.minimum(top - tops, 31), top[:, 0] - 30)
