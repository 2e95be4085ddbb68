"""The values that a stored matrix can take: choosing its scales, and rounding to the nearest."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.constants import Encoding, Matrix, group_count, sub_scale_limit
from edgellm.graph.formats import FORMATS, WeightFormat
from edgellm.graph.numerics import GROUP, Floats
from edgellm.graph.tables import Reals

ROW_SCALE_LIMIT = 2**15 - 1
_LEAST_COST = 0.2  # as a share of the median column's
_CHUNK_WEIGHTS = 1 << 16  # a search works on this many at once, to stay in the cache


@dataclass(frozen=True)
class Grid:
    """The scales of a matrix that all its groups share. Steps are in units of 2 ** exponent."""

    row_scales: Floats  # whole numbers
    exponent: int
    format: WeightFormat
    columns: int

    @classmethod
    def covering(cls, steps: Reals, format: WeightFormat, columns: int) -> "Grid":
        """The finest grid on which each row can take a step as large as its entry in `steps`."""
        limit = sub_scale_limit(columns, format)
        scales = steps.astype(np.float64) / limit
        exponent = math.frexp(scales.max() * (1 + 2**-14))[1] - 15
        return cls(
            np.ceil(np.ldexp(scales, -exponent)).astype(np.float32), exponent, format, columns
        )

    @classmethod
    def with_headroom(cls, weight: Floats, encoding: Encoding) -> "Grid":
        """For weights that will move a little before they are rounded."""
        format = FORMATS[encoding]
        steps = np.abs(extremes(weight.T)) / format.cautious_landing
        return cls.covering(steps, format, weight.shape[1])

    def part(self, rows: slice) -> "Grid":
        return replace(self, row_scales=self.row_scales[rows])

    def in_row_units(self, weight: Floats, rows: slice = slice(None)) -> Floats:
        """Weights as multiples of their row's scale."""
        return np.divide(
            np.ldexp(weight, -self.exponent), np.maximum(self.row_scales[rows, None], 1)
        )

    def sub_scales(self, steps: Floats) -> Floats:
        """The nearest sub-scales to steps that are in row units."""
        limit = sub_scale_limit(self.columns, self.format)
        return np.clip(np.rint(steps), -limit, limit)

    def matrix(self, values: NDArray[np.number], sub_scales: NDArray[np.number] | None) -> Matrix:
        return Matrix(
            np.ascontiguousarray(values, np.int8),
            np.ascontiguousarray(sub_scales, np.int8) if self.format.has_sub_scales else None,
            self.row_scales.astype(np.int16),
            self.exponent,
        )


def reciprocal(values: Floats) -> Floats:
    """Zero where a value is zero."""
    return np.divide(1, values, out=np.zeros_like(values), where=values != 0)


def pad_columns(weight: NDArray[Any]) -> NDArray[Any]:
    """With zeros, to whole groups."""
    if not (spare := -weight.shape[-1] % GROUP):
        return weight
    return np.concatenate([weight, np.zeros((*weight.shape[:-1], spare), weight.dtype)], axis=-1)


def extremes(groups: Floats) -> Floats:
    """The entry of each column that is furthest from zero."""
    high, low = groups.max(axis=0), groups.min(axis=0)
    return np.where(high > -low, high, low)


def landings(format: WeightFormat) -> Floats:
    return np.array(format.landings, np.float32)


def _best_steps(groups: Floats, costs: Floats | None, format: WeightFormat) -> Floats:
    """For each column of [32, n], the signed step with the least squared error, times its cost."""
    extreme = extremes(groups)
    x = groups / np.where(extreme == 0, 1, extreme)
    best_gain, best = np.zeros_like(extreme), np.zeros_like(extreme)
    levels = np.empty_like(x)
    for landing in landings(format):
        np.multiply(x, landing, out=levels)
        np.clip(np.rint(levels, out=levels), *format.bounds, out=levels)
        weighted = levels if costs is None else levels * costs[:, : x.shape[1]]
        cross = np.einsum("in,in->n", x, weighted)
        power = np.einsum("in,in->n", levels, weighted)
        step = cross / np.maximum(power, 1e-30)
        better = step * cross > best_gain
        np.copyto(best_gain, step * cross, where=better)
        np.copyto(best, step, where=better)
    return best * extreme


def row_chunks(shape: tuple[int, ...]) -> list[slice]:
    step = max(_CHUNK_WEIGHTS // shape[1], 1)
    return [slice(first, first + step) for first in range(0, shape[0], step)]


def round_to_nearest(weight: Floats, encoding: Encoding, costs: Floats | None = None) -> Matrix:
    """Each weight to its nearest value, after a search for each group's step if it has its own.

    `costs` weighs the errors of each column in that search.
    """
    n_rows, columns = weight.shape
    chunks, n_groups = row_chunks(weight.shape), group_count(columns)
    values = np.empty((n_rows, n_groups * GROUP), np.int8)
    if not (format := FORMATS[encoding]).has_sub_scales:
        grid = Grid.covering(np.abs(extremes(weight.T)) / format.bounds[1], format, columns)
        for rows in chunks:
            levels = np.rint(grid.in_row_units(pad_columns(weight[rows]), rows))
            values[rows] = np.clip(levels, *format.bounds)
        return grid.matrix(values, None)

    if costs is not None:
        # A short text can miss what a column is for, so each keeps some say.
        costs = pad_columns(costs / (np.median(costs) or costs.max() or 1) + _LEAST_COST)
        costs = np.tile(costs.reshape(-1, GROUP).T, len(weight[chunks[0]])).astype(np.float32, "C")
    steps = np.concatenate(
        [
            _best_steps(pad_columns(weight[rows]).reshape(-1, GROUP).T.copy(), costs, format)
            for rows in chunks
        ]
    ).reshape(n_rows, n_groups)
    grid = Grid.covering(np.abs(steps).max(axis=1), format, columns)
    sub_scales = grid.sub_scales(grid.in_row_units(steps))
    for rows in chunks:
        groups = grid.in_row_units(pad_columns(weight[rows]), rows).reshape(-1, n_groups, GROUP)
        levels = np.rint(groups * reciprocal(sub_scales[rows])[..., None])
        values[rows] = np.clip(levels, *format.bounds).reshape(len(levels), -1)
    return grid.matrix(values, sub_scales)


def relative_error(weight: Floats, matrix: Matrix, rows: slice) -> float:
    """The squared error of some rows, as a share of their squared weights."""
    weight, error, power = weight[rows], 0.0, 0.0
    for chunk in row_chunks(weight.shape):
        own = slice(rows.start + chunk.start, min(rows.start + chunk.stop, rows.stop))
        exact = np.ldexp(weight[chunk], -matrix.exponent)
        stored = matrix.integers(own)[:, : weight.shape[1]] * np.float32(
            matrix.row_scales[own, None]
        )
        error += float(np.vdot(stored - exact, stored - exact))
        power += float(np.vdot(exact, exact))
    return error / (power or 1)
