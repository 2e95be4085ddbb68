"""The ops that only an encoder has. Each needs all of a sentence's words in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.numerics import Block, Floats, align
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, View


@dataclass(frozen=True, kw_only=True)
class EmbedSum(Op):
    """The sum of a word's rows: its pieces and hashed features. A negative id adds nothing."""

    weight: str
    features: int  # ids for each word; at most 16, so that the sum fits 30 bits

    def run_float(self, env: FloatEnv) -> Floats:
        ids = self._ids(env)
        return np.sum(env.real(self.weight)[ids], axis=-2, where=ids[..., None] >= 0)

    def run_exact(self, env: ExactEnv) -> Block:
        matrix, ids = env.matrix(self.weight), self._ids(env)
        scales = np.where(ids >= 0, matrix.row_scales[ids], 0).astype(np.int64)
        rows = matrix.integers(ids.ravel())[:, : self.width].reshape(*ids.shape, -1)
        return Block((rows * scales[..., None]).sum(axis=1), np.full(len(ids), matrix.exponent))

    def _ids(self, env: FloatEnv | ExactEnv) -> NDArray[np.int64]:
        assert env.rows.features is not None
        return env.rows.features


@dataclass(frozen=True, kw_only=True)
class Neighbours(Op):
    """The rows of `taps` words side by side, centred on each word. Past the ends they are zero."""

    x: View
    taps: int

    def run_float(self, env: FloatEnv) -> Floats:
        return np.concatenate(self._shifted(env.read(self.x), axis=1), axis=-1)

    def run_exact(self, env: ExactEnv) -> Block:
        x = env.read(self.x)
        pairs = zip(self._shifted(x.mantissas, 0), self._shifted(x.exponents, 0), strict=True)
        taps, exponents = align([Block(*pair) for pair in pairs], headroom=0)
        return Block(np.concatenate(taps, axis=1), exponents)

    def _shifted(self, rows: NDArray[Any], axis: int) -> list[NDArray[Any]]:
        zeros = np.zeros_like(rows.take([0] * (self.taps // 2), axis))
        padded, places = np.concatenate([zeros, rows, zeros], axis), np.arange(rows.shape[axis])
        return [padded.take(places + tap, axis) for tap in range(self.taps)]


@dataclass(frozen=True, kw_only=True)
class Pool(Op):
    """One row for the sentence: relu(the largest of each column + bias)."""

    x: View
    bias: View  # a constant

    def run_float(self, env: FloatEnv) -> Floats:
        return np.maximum(env.read(self.x).max(axis=1, keepdims=True) + env.read(self.bias), 0)

    def run_exact(self, env: ExactEnv) -> Block:
        x, bias = env.read(self.x), env.read(self.bias)
        mantissas = np.concatenate([bias.mantissas[:1], x.mantissas])
        exponents = np.concatenate([bias.exponents[:1], x.exponents])
        blocks = [Block(*row) for row in zip(mantissas[:, None], exponents[:, None], strict=True)]
        (offsets, *rows), exponent = align(blocks, headroom=1)
        return Block(np.maximum(np.max(rows, axis=0) + offsets, 0), exponent)
