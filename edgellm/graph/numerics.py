"""The integer arithmetic that the simulator shares between ops; docs/arithmetic.md explains it.

Everything is int64 here and fits 32 bits on the device. Right shifts round towards minus infinity.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]

ARITHMETIC_VERSION = 1
GROUP = 32  # columns that share a weight sub-scale and an activation multiplier
KEY_BLOCK = 32  # keys in one step of the online softmax
SCORE_BITS = 8  # attention scores are base-2 logarithms with this many fractional bits
LOGIT_BITS = 16
INT32_MAX = 2**31 - 1
MASKED = -(2**31)  # the score of a key that may not be read
NO_EXPONENT = -1000  # the exponent of a row of zeros
LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Block:
    """Rows of block floating point: value = mantissas[row, i] * 2 ** exponents[row].

    Mantissas lie in [-2^30, 2^30).
    """

    mantissas: Ints
    exponents: Ints

    def to_float(self) -> Floats:
        return np.ldexp(self.mantissas, self.exponents[:, None]).astype(np.float32)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def bit_length(values: ArrayLike) -> Ints:
    """Of non-negative values below 2^53."""
    return np.frexp(np.asarray(values, dtype=np.float64))[1].astype(np.int64)


def absmax(values: Ints) -> Ints:
    """The largest one's-complement magnitude along the last axis."""
    return np.maximum(values.max(axis=-1), ~values.min(axis=-1))


def magnitude(values: Ints) -> Ints:
    """The least b such that the last axis lies in [-2^b, 2^b)."""
    return bit_length(absmax(values))


def shift_down(values: ArrayLike, amount: ArrayLike) -> Ints:
    """A right shift whose amount is held to 0..31."""
    return np.asarray(values) >> np.minimum(np.maximum(amount, 0), 31)  # np.clip is slower


def mul_q16(wide: ArrayLike, narrow: ArrayLike) -> Ints:
    """A 32-bit value times a signed 16-bit one, without the low 16 bits."""
    return np.multiply(wide, narrow, dtype=np.int64) >> 16


def split_scale(value: float, bits: int = 15) -> tuple[int, int]:
    """A positive value as (mantissa, exponent), with the mantissa's top bit at `bits - 1`."""
    fraction, exponent = math.frexp(value)
    return min(round(fraction * 2**bits), 2**bits - 1), exponent - bits


def align(blocks: list[Block], headroom: int) -> tuple[list[Ints], Ints]:
    """Mantissas on one exponent per row, the largest taking 30 - headroom bits."""
    bits = [magnitude(block.mantissas) for block in blocks]
    tops = [
        np.where(b > 0, np.maximum(block.exponents + b, NO_EXPONENT), NO_EXPONENT)
        for block, b in zip(blocks, bits, strict=True)
    ]
    top = np.max(tops, axis=0)
    aligned = [
        shift_down(block.mantissas << (30 - b)[:, None], (top - own + headroom)[:, None])
        for block, b, own in zip(blocks, bits, tops, strict=True)
    ]
    return aligned, top - 30 + headroom


def lookup(table: Ints, index: Ints) -> Ints:
    """Interpolates a table of 257 entries at a 16-bit index."""
    low = table[index >> 8]
    return low + (((table[(index >> 8) + 1] - low) * (index & 255)) >> 8)


def multipliers(absmaxes: Ints, shift: Ints) -> Ints:
    """For each group, an m just large enough that absmax / (m * 2^shift) rounds to int8."""
    return (((absmaxes >> shift) * 517) >> 16) + 1  # 517 / 2^16 is a little above 1 / 127


def round_int8(values: Ints, multiplier: Ints, shift: Ints) -> Ints:
    """values / (multiplier * 2^shift) to the nearest integer, by 16-bit products."""
    drop = np.maximum(shift + bit_length(multiplier) - 8, 0)
    reciprocal = (np.int64(1) << (22 + drop - shift)) // multiplier
    return ((values >> drop[..., None]) * reciprocal[..., None] + (1 << 21)) >> 22


@dataclass(frozen=True)
class Softcap:
    """c * tanh(v / c) in the fixed point of v, computed as v * (tanh(u) / u)."""

    limit: int
    inverse: int
    shift: int

    @classmethod
    def of(cls, limit: float) -> "Softcap":
        inverse, exponent = split_scale(8192 / limit, 30)  # the table spans u from 0 to 8
        return cls(min(round(limit), 2**30 - 1), inverse, -exponent)

    def apply(self, values: Ints, table: Ints) -> Ints:
        index = (np.abs(values) * self.inverse) >> self.shift
        scaled = (values * lookup(table, np.minimum(index, 65535))) >> 15
        return np.where(index > 65535, np.sign(values) * self.limit, scaled)


def checksum(values: ArrayLike) -> int:
    """A 32-bit sum of a hash of each value and its index, so it may be taken in any order."""
    words = np.asarray(values).astype(np.uint32).ravel()
    index = np.arange(1, words.size + 1, dtype=np.uint32)
    mixed = words * np.uint32(0x85EBCA6B) + index * np.uint32(0x9E3779B1)
    return int((mixed ^ (mixed >> np.uint32(15))).sum(dtype=np.uint32))
