"""Softmax attention over a cache."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.constants import MASK_FLOOR
from edgellm.graph.numerics import (
    INT32_MAX,
    KEY_BLOCK,
    LOG2_E,
    MASKED,
    NO_EXPONENT,
    SCORE_BITS,
    Block,
    Floats,
    Ints,
    Softcap,
    bit_length,
    magnitude,
    mul_q16,
    shift_down,
    split_scale,
)
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Rows, View, merge_heads, split_heads
from edgellm.graph.ops.cache import Cached, CacheReader

_NOTHING = -(2**30)  # the exponent of a running sum before its first key


@dataclass(frozen=True)
class _Stretch:
    """For each row, the keys from `first` to `end`, which are scored with one query."""

    q: View
    first: Ints
    end: Ints
    origins: Ints  # the positions that ALiBi measures from

    @property
    def n_blocks(self) -> Ints:
        count = (self.end - 1) // KEY_BLOCK - self.first // KEY_BLOCK + 1
        return np.where(self.first < self.end, count, 0)

    def holds(self, keys: Ints) -> NDArray[np.bool_]:
        return (keys >= self.first[:, None]) & (keys < self.end[:, None])

    def blocks(self) -> Iterator[tuple[slice, Ints]]:
        """The keys of each block, with the rows that read any of them."""
        end = int(self.end.max())
        for start in range(int(self.first.min()) // KEY_BLOCK * KEY_BLOCK, end, KEY_BLOCK):
            reading = np.maximum(self.first, start) < np.minimum(self.end, start + KEY_BLOCK)
            if len(rows := np.flatnonzero(reading)):
                yield slice(rows[0], rows[-1] + 1), np.arange(start, min(start + KEY_BLOCK, end))


@dataclass(frozen=True, kw_only=True)
class Attention(CacheReader):
    """`keys` and `values` are Stores. They may be the same one: a value is then a key's start."""

    values: View
    softcap: float | None = None
    slopes: str | None = None
    sink_logits: str | None = None
    selection: View | None = None  # an Indexer
    pinned: int = 0  # leading positions that stay visible beside the window
    pinned_q: View | None = None  # the query that they are scored with, if it is not q

    @property
    def v_dim(self) -> int:
        return self.width // self.n_heads

    @property
    def scale_fixed(self) -> tuple[int, int]:
        return split_scale(self.scale * LOG2_E)

    @property
    def cap(self) -> Softcap | None:
        return Softcap.of(self.softcap * LOG2_E * 2**SCORE_BITS) if self.softcap else None

    def _stretches(self, rows: Rows) -> list[_Stretch]:
        """The pinned keys, if there are any, and then the rest of each row's span."""
        first, end = self.span(rows)
        rest = _Stretch(self.q, np.maximum(first, self.pinned), end, rows.positions)
        if not self.pinned:
            return [rest]
        origins = np.minimum(rows.positions, self.pinned + (self.window or rows.end) - 1)
        pinned = _Stretch(self.pinned_q or self.q, 0 * first, np.minimum(end, self.pinned), origins)
        return [pinned, rest]

    def run_float(self, env: FloatEnv) -> Floats:
        return self.attend_float(env)[0]

    def attend_float(self, env: FloatEnv) -> tuple[Floats, Floats]:
        """The result, and the softmax's weights [batch, heads, rows, keys]."""
        stretches = self._stretches(env.rows)
        keys = [np.arange(part.first.min(), part.end.max()) for part in stretches]
        parts = [self._float_scores(env, *pair) for pair in zip(stretches, keys, strict=True)]
        scores = np.concatenate(parts, axis=-1) if self.pinned else parts[0]
        sink = env.real(self.sink_logits)[:, None, None] if self.sink_logits else np.float32(-1e30)
        top = np.maximum(scores.max(axis=-1, keepdims=True), sink)
        weights = np.exp(np.subtract(scores, top, out=scores), out=scores)
        weights /= weights.sum(axis=-1, keepdims=True) + np.exp(sink - top)
        read = np.concatenate(keys) if self.pinned else slice(keys[0][0], None)
        values = env.output(self.values.tensor)[:, :, read, : self.v_dim]
        return merge_heads(grouped_matmul(weights, values).swapaxes(1, 2)), weights

    def _float_scores(self, env: FloatEnv, stretch: _Stretch, keys: Ints) -> Floats:
        """[batch, heads, rows, keys]"""
        rows, read = env.rows, slice(stretch.first.min(), stretch.end.max())
        q = split_heads(env.read(stretch.q), self.n_heads).swapaxes(1, 2)
        cached = env.output(self.keys.tensor)[:, :, read]
        scores = grouped_matmul(q * np.float32(self.scale), cached.swapaxes(2, 3))
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        allowed = stretch.holds(keys) & self.in_set(rows, keys)
        if self.selection:
            allowed = allowed & env.output(self.selection.tensor)[:, None, :, read]
        if self.mask:
            mask = env.real(self.mask)[rows.first : rows.end, read]
            allowed = allowed & (mask > MASK_FLOOR)
            scores += np.maximum(mask, MASK_FLOOR)
        if self.slopes:
            scores -= env.real(self.slopes)[:, None, None] * np.abs(stretch.origins[:, None] - keys)
        scores += np.where(allowed, np.float32(0), np.float32(-np.inf))
        return scores

    def run_exact(self, env: ExactEnv) -> Block:
        stretches = self._stretches(env.rows)
        shape = (self.n_heads, len(env.rows.positions), self.v_dim)
        n_blocks = np.sum([stretch.n_blocks for stretch in stretches], axis=0)
        values = env.output(self.values.tensor)
        softmax = _OnlineSoftmax(shape, values, n_blocks - 1, env.ints("table.exp2"))
        for stretch in stretches:
            q, q_exponents = self._narrow(env.read(stretch.q))
            for rows, keys in stretch.blocks():
                scores = self._scores(env, q[:, rows], q_exponents[:, rows], keys)
                scores = self._adjust(env, scores, stretch, rows, keys)
                softmax.add_block(rows, keys, scores, stretch.holds(keys)[rows])
        if self.sink_logits:
            sinks = np.broadcast_to(env.ints(self.sink_logits)[:, None, None], (*shape[:2], 1))
            softmax.add_to_denominator(slice(None), sinks)
        return softmax.result()

    def _narrow(self, source: Block) -> tuple[Ints, Ints]:
        """Scaled 16-bit queries [heads, rows, dim], and their exponents."""
        q = split_heads(source.mantissas, self.n_heads).swapaxes(0, 1)
        bits = magnitude(q)
        scale, scale_exponent = self.scale_fixed
        drop = 30 - self.query_bits
        q = (((q << (30 - bits)[..., None]) >> 15) * scale + (1 << (drop - 1))) >> drop
        return q, source.exponents + bits + 15 + scale_exponent - self.query_bits

    def _scores(self, env: ExactEnv, q: Ints, q_exponents: Ints, keys: Ints) -> Ints:
        """[heads, rows, keys]"""
        cache = env.output(self.keys.tensor)
        repeat = self.n_heads // len(cache.values)
        dots = exact_matmul(q, cache.values[:, keys].swapaxes(1, 2))
        dots *= np.repeat(cache.multipliers[:, None, keys], repeat, axis=0)
        exponents = np.repeat(cache.exponents[:, None, keys], repeat, axis=0)
        return shift_down(dots, -(q_exponents[..., None] + exponents + SCORE_BITS))

    def _adjust(
        self, env: ExactEnv, scores: Ints, stretch: _Stretch, rows: slice, keys: Ints
    ) -> Ints:
        """The softcap, then the masks and ALiBi."""
        if self.cap:
            scores = self.cap.apply(scores, env.ints("table.softcap"))
        allowed = (stretch.holds(keys) & self.in_set(env.rows, keys))[rows]
        if self.selection:
            allowed &= env.output(self.selection.tensor)[rows][:, keys]
        if self.mask:
            mask = env.square(self.mask)[env.rows.positions[rows, None], keys]
            allowed &= mask != MASKED
            scores += mask
        if self.slopes:
            distances = np.abs(stretch.origins[rows, None] - keys)
            scores -= (env.ints(self.slopes)[:, None, None] * distances) >> 16
        return np.where(allowed, np.clip(scores, -INT32_MAX, INT32_MAX), MASKED)


class _OnlineSoftmax:
    """A running numerator and denominator for each head and row.

    A block's weights are relative to its own largest score, rounded up to a whole power of two.
    Blocks therefore do not depend on each other, and merging them takes only shifts.
    """

    def __init__(self, shape: tuple[int, ...], cache: Cached, extra_blocks: Ints, exp2: Ints):
        self.cache, self.exp2 = cache, exp2
        self.sums = np.zeros(shape, np.int64)
        self.sum_exponents = np.full(shape[:2], _NOTHING)
        self.totals = np.zeros(shape[:2], np.int64)
        self.total_exponents = np.full(shape[:2], _NOTHING)
        # A block of int8 values sums to under 2^27 and one of int16 values to 2^30.
        self.unit_bits, spare_bits = (10, 3) if cache.type == "int8" else (14, 0)
        self.headroom = np.maximum(bit_length(extra_blocks) - spare_bits, 0)

    def add_to_denominator(self, rows: slice, scores: Ints) -> tuple[Ints, Ints]:
        """Returns the 15-bit weights and their exponent."""
        best = scores.max(axis=-1)
        below = (best | 255)[..., None] - scores
        weights = np.where(scores == MASKED, 0, shift_down(self.exp2[below & 255], below >> 8))
        exponent = np.where(best == MASKED, _NOTHING, best >> 8)
        old = self.total_exponents[:, rows]
        joint = np.maximum(old, exponent)
        self.totals[:, rows] = shift_down(self.totals[:, rows], joint - old)
        self.totals[:, rows] += shift_down(weights.sum(axis=-1), joint - exponent)
        self.total_exponents[:, rows] = joint
        return weights, exponent

    def add_block(self, rows: slice, keys: Ints, scores: Ints, in_span: NDArray[np.bool_]) -> None:
        weights, exponent = self.add_to_denominator(rows, scores)
        cache, repeat = self.cache, len(scores) // len(self.cache.values)
        exponents = cache.exponents[:, None, keys]
        largest = np.where(in_span, exponents, -128).max(axis=-1, keepdims=True)
        factors = cache.multipliers[:, None, keys] << self.unit_bits
        factors = np.repeat(shift_down(factors, largest - exponents), repeat, axis=0)
        weights = (weights * factors + (1 << 14)) >> 15
        sums = exact_matmul(weights, cache.values[:, keys, : self.sums.shape[2]])

        exponent = np.where(
            exponent == _NOTHING, _NOTHING, exponent + np.repeat(largest[..., 0], repeat, axis=0)
        )
        old = self.sum_exponents[:, rows]
        joint = np.maximum(old, exponent)
        self.sums[:, rows] = shift_down(self.sums[:, rows], (joint - old)[..., None])
        self.sums[:, rows] += shift_down(sums, (joint - exponent + self.headroom[rows])[..., None])
        self.sum_exponents[:, rows] = joint

    def result(self) -> Block:
        empty = self.sum_exponents == _NOTHING
        totals = np.where(empty, 1 << 14, self.totals)
        extra = bit_length(totals) - 15
        heads = mul_q16(self.sums, ((2**29 - 1) // (totals >> extra))[..., None])
        exponents = self.sum_exponents - self.total_exponents + self.headroom
        exponents = np.maximum(exponents + 2 - self.unit_bits - extra, NO_EXPONENT)
        exponents[empty] = NO_EXPONENT
        joint = exponents.max(axis=0)
        heads = shift_down(heads, (joint - exponents)[..., None])
        return Block(merge_heads(heads.swapaxes(0, 1)), joint)


def grouped_matmul(left: NDArray[np.floating], right: NDArray[np.floating]) -> Floats:
    """[..., heads, rows, n] @ [..., fewer heads, n, m]: neighbouring heads share a right side."""
    *batch, n_heads, n_rows, n = left.shape
    result = left.reshape(*batch, right.shape[-3], -1, n) @ right
    return result.reshape(*batch, n_heads, n_rows, -1)


def exact_matmul(left: NDArray[np.integer], right: NDArray[np.integer]) -> Ints:
    """`grouped_matmul` of integers. Sums stay far below 2^53, so float64 is exact in any order."""
    return grouped_matmul(left.astype(np.float64), right.astype(np.float64)).astype(np.int64)
