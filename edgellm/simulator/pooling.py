"""From the hidden rows of a text to its embedding, in float and with a device's bits."""

import math

import numpy as np

from edgellm.graph.numerics import LOGIT_BITS, Block, Floats, Ints, magnitude
from edgellm.spec import PoolingSpec

_LIMIT = 2**30 - 1
_LENGTH_BITS = 23  # the squares of 65,536 such values fit 63 bits


def pool_float(rows: Floats, spec: PoolingSpec) -> Floats:
    ways = {"mean": rows.mean(axis=0), "max": rows.max(axis=0), "first": rows[0], "last": rows[-1]}
    pooled = ways[spec.mode]
    return pooled / max(np.linalg.norm(pooled), np.float32(1e-12)) if spec.normalize else pooled


def pool_exactly(rows: Block, spec: PoolingSpec) -> Ints:
    """With LOGIT_BITS fractional bits."""
    left = rows.exponents[:, None] + LOGIT_BITS
    fixed = rows.mantissas << np.clip(left, 0, 31) >> np.clip(-left, 0, 31)
    fixed = np.clip(fixed, -_LIMIT, _LIMIT)
    mean = _divide(fixed.sum(axis=0), len(fixed))
    pooled = {"mean": mean, "max": fixed.max(axis=0), "first": fixed[0], "last": fixed[-1]}[
        spec.mode
    ]
    if not spec.normalize:
        return pooled
    scaled = pooled << (30 - magnitude(pooled)) >> (30 - _LENGTH_BITS)
    length = math.isqrt(int(scaled @ scaled))
    return _divide(scaled << LOGIT_BITS, max(length, 1))


def cosines(a: Floats, b: Floats) -> Floats:
    """Between the rows of two arrays of embeddings."""
    return np.vecdot(a, b) / np.maximum(np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)), 1e-30)


def _divide(values: Ints, divisor: int) -> Ints:
    """To the nearest whole number, with halves away from zero."""
    return np.sign(values) * ((np.abs(values) + divisor // 2) // divisor)
