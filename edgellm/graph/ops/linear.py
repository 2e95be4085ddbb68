"""The ops that touch a weight matrix, and the rounding of their input."""

from dataclasses import dataclass

import numpy as np

from edgellm.graph.constants import group_count, multiplier_budget
from edgellm.graph.numerics import (
    GROUP,
    LOGIT_BITS,
    Block,
    Floats,
    Ints,
    Softcap,
    absmax,
    bit_length,
    checksum,
    mul_q16,
    multipliers,
    round_int8,
    shift_down,
    split_scale,
)
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, Rows, View, merge_heads, split_heads

SHORTLIST_BLOCK = 16  # neighbouring ids that share their weights' tiles, and so their fate


@dataclass(frozen=True, kw_only=True)
class Embed(Op):
    weight: str
    scale: float = 1.0
    by_position: bool = False  # a token takes the row of its position, not of its id

    def indices(self, rows: Rows) -> Ints:
        if self.by_position:
            return np.broadcast_to(rows.positions, rows.tokens.shape)
        return rows.tokens

    def run_float(self, env: FloatEnv) -> Floats:
        return env.real(self.weight)[self.indices(env.rows)] * np.float32(self.scale)

    def run_exact(self, env: ExactEnv) -> Block:
        matrix, tokens = env.matrix(self.weight), self.indices(env.rows)
        scale, exponent = split_scale(self.scale)
        factors = (matrix.row_scales[tokens].astype(np.int64) * scale) >> 10
        mantissas = matrix.integers(tokens)[:, : self.width] * factors[:, None]
        return Block(mantissas, np.full(len(tokens), matrix.exponent + exponent + 10))


@dataclass(frozen=True, kw_only=True)
class Quantize(Op):
    """Rounds to int8, with a whole-number multiplier for each group of 32.

    Each of the `blocks` slices is padded to whole groups. The exact result holds each int8 times
    its multiplier.
    """

    x: View
    blocks: int = 1

    @property
    def columns(self) -> int:
        return self.x.width // self.blocks

    @property
    def groups(self) -> int:
        """In one block."""
        return group_count(self.columns)

    def run_float(self, env: FloatEnv) -> Floats:
        return env.read(self.x)

    def run_exact(self, env: ExactEnv) -> Block:
        x = env.read(self.x)
        n_rows = len(x.exponents)
        padded = np.zeros((n_rows, self.blocks, self.groups * GROUP), np.int64)
        padded[..., : self.columns] = split_heads(x.mantissas, self.blocks)
        groups = padded.reshape(n_rows, self.blocks, self.groups, GROUP)
        absmaxes = absmax(groups)
        largest = absmaxes.max(axis=(1, 2), keepdims=True)
        shift = np.maximum(bit_length(largest + (largest >> 5)) - 15, 0)  # multipliers fit 8 bits
        while True:
            scales = multipliers(absmaxes, shift)
            over = scales.sum(axis=2).max(axis=1) > multiplier_budget(self.columns)
            if not over.any():
                break
            shift[over] += 1
        rounded = round_int8(groups, scales, shift) * scales[..., None]
        return Block(rounded.reshape(n_rows, -1), x.exponents + shift.ravel())


@dataclass(frozen=True, kw_only=True)
class Linear(Op):
    """x @ weight.T, where x is all of a Quantize. Each block of rows reads its own block of x."""

    x: View
    weight: str
    blocks: int = 1

    def run_float(self, env: FloatEnv) -> Floats:
        x, weight = env.output(self.x.tensor), env.real(self.weight)
        if self.blocks == 1:
            return (x.reshape(-1, x.shape[-1]) @ weight.T).reshape(*x.shape[:-1], -1)
        weight = weight.reshape(self.blocks, -1, weight.shape[1])
        return merge_heads(np.einsum("...bc,brc->...br", split_heads(x, self.blocks), weight))

    def run_exact(self, env: ExactEnv) -> Block:
        x, matrix = env.output(self.x.tensor), env.matrix(self.weight)
        sums = env.multiply(self.weight, x.mantissas)
        return Block(mul_q16(sums, matrix.row_scales), x.exponents + matrix.exponent + 16)


@dataclass(frozen=True, kw_only=True)
class Shortlist(Op):
    """1 for each of the `count` blocks of x with the largest values, and for any that ties with
    the last of them. The other blocks get 0."""

    x: View
    count: int

    def run_exact(self, env: ExactEnv) -> Block:
        x = env.read(self.x)
        starts = np.arange(0, self.x.width, SHORTLIST_BLOCK)
        tops = np.maximum.reduceat(x.mantissas, starts, axis=1)
        chosen = tops >= np.sort(tops, axis=1)[:, -self.count, None]
        return Block(chosen.astype(np.int64), np.zeros_like(x.exponents))


@dataclass(frozen=True, kw_only=True)
class Head(Linear):
    """The logits. Their exact form is fixed point, held to 31 bits.

    Outside a `shortlist`, the exact form takes `screen` for the product, in units of 2^16 of the
    matrix's. The float form is always the whole head.
    """

    scale: float = 1.0
    softcap: float | None = None
    screen: View | None = None
    shortlist: View | None = None

    @property
    def cap(self) -> Softcap | None:
        return Softcap.of(self.softcap * 2**LOGIT_BITS) if self.softcap else None

    def run_float(self, env: FloatEnv) -> Floats:
        logits = super().run_float(env)
        if self.scale != 1:
            logits *= np.float32(self.scale)
        return self.softcap * np.tanh(logits / self.softcap) if self.softcap else logits

    def run_exact(self, env: ExactEnv) -> Ints:  # type: ignore[override]
        logits = self._scaled(env, super().run_exact(env))
        if not (self.screen and self.shortlist):
            return logits
        screen, unit = env.read(self.screen), env.matrix(self.weight).exponent + 16
        chosen = env.read(self.shortlist).mantissas.repeat(SHORTLIST_BLOCK, axis=1)[:, : self.width]
        guesses = self._scaled(env, Block(screen.mantissas, screen.exponents + unit))
        return np.where(chosen, logits, guesses)

    def _scaled(self, env: ExactEnv, result: Block) -> Ints:
        logits, left = result.mantissas, result.exponents[:, None] + LOGIT_BITS
        if self.scale != 1:
            scale, exponent = split_scale(self.scale)
            logits, left = mul_q16(logits, scale), left + exponent + 16
        logits = shift_down(logits, -left)
        if (left > 0).any():
            up = np.clip(left, 0, 30)
            logits = np.clip(logits, -(2**30 >> up), (2**30 - 1) >> up) << up
        return self.cap.apply(logits, env.ints("table.softcap")) if self.cap else logits

    def trace(self, result: Ints) -> int:
        return checksum(result[-1])
