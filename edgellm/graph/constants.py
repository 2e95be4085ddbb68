"""A graph's constants: what each is, and its integer form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.formats import FORMATS, INT4, WeightFormat, WeightType
from edgellm.graph.numerics import GROUP, INT32_MAX, LOG2_E, MASKED, SCORE_BITS, Floats

Encoding = WeightType | Literal["vector", "row", "score", "slope", "phase", "table"]

# A mask entry at or below this forbids its key outright.
MASK_FLOOR = -1e6

STORED_AS: dict[str, str] = {
    "vector": "<i2",  # mantissas under one exponent
    "row": "<i4",  # laid out like an activation row: the exponent, three zeros, the mantissas
    "score": "<i4",  # added to attention scores, in their fixed point
    "slope": "<i4",  # the same per token of distance, with 16 more fractional bits
    "phase": "<u4",  # a fraction of a turn
    "table": "<i2",
}
ROW_HEADER = 4


@dataclass(frozen=True)
class Constant:
    """All that planning needs to know. A matrix is [blocks * rows, columns]."""

    encoding: Encoding
    shape: tuple[int, ...]
    tensors: tuple[str, ...] = ()  # the model's tensors that it is made from
    blocks: int = 1  # each block of rows reads its own slice of the input

    @property
    def is_matrix(self) -> bool:
        return self.encoding in FORMATS

    @property
    def format(self) -> WeightFormat:
        """Of a matrix."""
        return FORMATS[self.encoding]

    @property
    def stored_count(self) -> int:
        """Elements in the integer form of a constant that is not a matrix."""
        return math.prod(self.shape) + (ROW_HEADER if self.encoding == "row" else 0)


@dataclass(frozen=True)
class Fixed:
    values: NDArray[np.integer]
    exponent: int = 0


@dataclass(frozen=True)
class Matrix:
    """weight[r, c] = values[r, c] * sub_scales[r, c // 32] * row_scales[r] * 2 ** exponent.

    Columns are padded with zeros to whole groups. Its format bounds the values, and says whether
    there are sub-scales, which lie within `sub_scale_limit`.
    """

    values: NDArray[np.int8]
    sub_scales: NDArray[np.int8] | None
    row_scales: NDArray[np.int16]
    exponent: int

    def integers(self, rows: slice | NDArray[np.integer] = slice(None)) -> NDArray[np.int16]:
        """Values times their sub-scales."""
        values = self.values[rows].astype(np.int16)
        if self.sub_scales is not None:
            values.reshape(len(values), -1, GROUP)[...] *= self.sub_scales[rows][..., None]
        return values

    def to_float(self, columns: int) -> Floats:
        scales = np.ldexp(self.row_scales.astype(np.float64), self.exponent).astype(np.float32)
        return self.integers()[:, :columns] * scales[:, None]


def group_count(columns: int) -> int:
    return -(-columns // GROUP)


def row_bytes(constant: Constant) -> int:
    """Whole groups of values with any sub-scales, and a 16-bit scale."""
    return group_count(constant.shape[1]) * constant.format.group_bytes + 2


def matrix_bytes(constant: Constant) -> int:
    return constant.shape[0] * row_bytes(constant)


def weight_bytes(constants: Mapping[str, Constant]) -> int:
    """The model's tensors with their scales. Tables, phases and slopes are not weights."""
    return sum(
        matrix_bytes(constant)
        if constant.is_matrix
        else constant.stored_count * np.dtype(STORED_AS[constant.encoding]).itemsize
        for constant in constants.values()
        if constant.tensors
    )


# A group adds at most 32 * 8 * 127 * sub-scale * multiplier to a row's 32-bit sum. So the largest
# sub-scale times the sum of a token's multipliers must not pass this.
_SUM_ALLOWANCE = INT32_MAX // (GROUP * 8 * 127)


def sub_scale_limit(columns: int, format: WeightFormat = INT4) -> int:
    """For int4, 127 up to 2,048 columns. Wider matrices give up some range to the activations.

    Wider values get less, so that a value times its sub-scale is never larger than in int4.
    """
    limit = min(127, math.isqrt(16 * _SUM_ALLOWANCE // group_count(columns)))
    return limit >> (format.bits - INT4.bits) if format.has_sub_scales else 1


def multiplier_budget(columns: int) -> int:
    """The most that a token's group multipliers may add up to."""
    return _SUM_ALLOWANCE // sub_scale_limit(columns)


def encode(constant: Constant, real: NDArray[np.floating]) -> Fixed:
    """The integer form of a constant that is not a matrix."""
    values = real.astype(np.float64).ravel()
    exponent = 0
    match constant.encoding:
        case "vector" | "row":
            bits = 15 if constant.encoding == "vector" else 30
            exponent = math.frexp(float(np.abs(values).max()))[1] - bits
            values = np.clip(np.rint(np.ldexp(values, -exponent)), 1 - 2**bits, 2**bits - 1)
            if constant.encoding == "row":
                values = np.concatenate([[exponent] + [0] * (ROW_HEADER - 1), values])
        case "score":
            scaled = np.clip(values, MASK_FLOOR, -MASK_FLOOR) * LOG2_E * 2**SCORE_BITS
            values = np.where(values <= MASK_FLOOR, MASKED, np.rint(scaled))
        case "slope":
            values = np.minimum(np.rint(values * LOG2_E * 2 ** (SCORE_BITS + 16)), INT32_MAX)
        case "phase":
            values = np.rint(values / (2 * np.pi) * 2**32) % 2**32
        case "table":
            values = np.clip(np.rint(values * 32768), -32767, 32767)
    return Fixed(values.astype(STORED_AS[constant.encoding]), exponent)
