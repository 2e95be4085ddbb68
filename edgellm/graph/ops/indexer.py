"""The sparse indexer, which picks the keys that attention reads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.constants import MASK_FLOOR
from edgellm.graph.numerics import LOG2_E, MASKED, SCORE_BITS, checksum, magnitude, split_scale
from edgellm.graph.ops.attention import exact_matmul, grouped_matmul
from edgellm.graph.ops.base import ExactEnv, FloatEnv, View, split_heads
from edgellm.graph.ops.cache import CacheReader

Selection = NDArray[np.bool_]  # [..., rows, positions]

_FRACTION_BITS = 32  # exact scores are 64-bit fixed point, held to 2^61


@dataclass(frozen=True, kw_only=True)
class Indexer(CacheReader):
    """Keeps the `top_k` keys by scale * sum_h weights[h] * relu(q[h] . key) + mask.

    Among equal scores the earlier key wins.
    """

    weights: View
    top_k: int

    @property
    def scale_fixed(self) -> tuple[int, int]:
        return split_scale(self.scale * LOG2_E)

    def run_float(self, env: FloatEnv) -> Selection:
        rows = env.rows
        q = split_heads(env.read(self.q), self.n_heads).swapaxes(1, 2)
        dots = np.maximum(grouped_matmul(q, env.output(self.keys.tensor).swapaxes(2, 3)), 0)
        scores = np.einsum("bhrk,brh->brk", dots, env.read(self.weights)) * self.scale
        allowed = self.visible(rows, np.arange(rows.end))
        if self.mask:
            mask = env.real(self.mask)[rows.first : rows.end, : rows.end]
            allowed &= mask > MASK_FLOOR
            scores += np.maximum(mask, MASK_FLOOR)
        return self._best(np.where(allowed, scores, -np.inf)) & allowed

    def run_exact(self, env: ExactEnv) -> Selection:
        rows, cache = env.rows, env.output(self.keys.tensor)
        q, weights = env.read(self.q), env.read(self.weights)
        q_drop = np.maximum(magnitude(q.mantissas) - self.query_bits, 0)
        weight_drop = np.maximum(magnitude(weights.mantissas) - 15, 0)
        scale, scale_exponent = self.scale_fixed
        factors = ((weights.mantissas >> weight_drop[:, None]) * scale) >> 15

        heads = split_heads(q.mantissas >> q_drop[:, None], self.n_heads).swapaxes(0, 1)
        dots = np.maximum(exact_matmul(heads, cache.values.swapaxes(1, 2)), 0)
        sums = np.einsum("hrk,rh->rk", dots, factors) * cache.multipliers
        row_exponents = q.exponents + q_drop + weights.exponents + weight_drop + scale_exponent + 15
        left = row_exponents[:, None] + cache.exponents + _FRACTION_BITS
        up = np.clip(left, 0, 61)
        scores = np.clip(sums >> np.clip(-left, 0, 63), -(2**61 >> up), 2**61 >> up) << up

        allowed = self.visible(rows, np.arange(rows.end))
        if self.mask:
            mask = env.square(self.mask)[rows.first : rows.end, : rows.end]
            allowed &= mask != MASKED
            scores += mask << (_FRACTION_BITS - SCORE_BITS)
        return self._best(np.where(allowed, scores, -(2**62))) & allowed

    def _best(self, scores: NDArray[np.number]) -> Selection:
        chosen = np.zeros(scores.shape, bool)
        order = np.argsort(-scores, axis=-1, kind="stable")[..., : self.top_k]
        np.put_along_axis(chosen, order, True, axis=-1)
        return chosen

    def trace(self, result: Selection) -> int:
        return checksum(np.flatnonzero(result[-1]))
