"""Rounding that passes each error on to the weights that are still to be rounded.

Along the columns this is GPTQ (Frantar et al., 2022) in its LDL form. Each group is rounded once
for every candidate step, and keeps the step that cost least. Errors also pass from one block of
rows to the next, through the covariance of the output's gradient.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.numerics import GROUP, Floats, Ints
from edgellm.quant.algebra import NUMPY, Algebra
from edgellm.quant.grid import Grid, extremes, landings, pad_columns, reciprocal

# Both covariances come from few samples, so they understate their quietest directions. This much of
# the median pivot is added to each diagonal. The mean would not do: a few directions can be
# thousands of times louder than the rest.
_DAMPING = 0.4
_SCARCE_DAMPING = 4  # and this much more, times the columns for each token
_JITTER = 2e-3  # rounding in the sums can leave a covariance slightly indefinite
_PIVOT_SAMPLE = 512
_BLOCK_COLUMNS = 256
_ROW_BLOCKS = 8
_MAX_BLOCK_ROWS = 512  # keeps the candidates of a block in the cache


@dataclass(frozen=True)
class Feedback:
    """H = U diag(costs) U.T over the padded columns in `order`, with U unit upper triangular."""

    order: Ints  # whole groups, the most important first
    upper: Floats
    costs: Floats  # of a unit of rounding error in each column, after the later ones make up for it

    @classmethod
    def of(cls, inputs: Floats, n_tokens: float = np.inf, algebra: Algebra = NUMPY) -> "Feedback":
        """`n_tokens` says how far the covariance can be trusted."""
        size = len(inputs)
        importance = pad_columns(np.diagonal(inputs)).reshape(-1, GROUP)
        within = np.argsort(-importance, axis=1, kind="stable")
        groups = np.argsort(-importance.sum(axis=1), kind="stable")
        order = (within[groups] + groups[:, None] * GROUP).ravel()
        if size < len(order):
            inputs = pad_columns(pad_columns(inputs).T)
        root = _damped_root(inputs, order, size / n_tokens, algebra)
        pivots = np.diagonal(root).copy()
        root /= pivots
        return cls(order, root, pivots**2)


def _damped_root(covariance: Floats, order: Ints, scarcity: float, algebra: Algebra) -> Floats:
    """The upper triangular C for which the damped covariance is C C.T, in that order."""
    powers = np.diagonal(covariance)
    lit = np.flatnonzero(powers > 0)
    typical = np.median(powers[lit]) if len(lit) else np.float32(1)
    pivot = 1.0
    if len(lit):
        some = lit[:: -(-len(lit) // _PIVOT_SAMPLE)]
        sample = covariance[np.ix_(some, some)].astype(np.float64) / typical
        sample[np.diag_indices_from(sample)] *= 1 + _JITTER
        pivot = np.median(np.diagonal(np.linalg.cholesky(sample))) ** 2
    back = order[::-1]
    damped = np.empty_like(covariance, order="C")
    for first in range(0, len(back), _BLOCK_COLUMNS):
        rows = slice(first, first + _BLOCK_COLUMNS)
        np.divide(np.take(covariance[back[rows]], back, axis=1), typical, out=damped[rows])
    diagonal = np.diag_indices_from(damped)
    damped[diagonal] *= 1 + _JITTER
    damped[diagonal] += pivot * (_DAMPING + _SCARCE_DAMPING * scarcity)
    return np.ascontiguousarray(algebra.cholesky(damped)[::-1, ::-1])


def _row_order(outputs: Floats, n_tokens: float) -> tuple[Ints, NDArray[Any] | None]:
    """The most important first, with the root of G in that order if all of G is known."""
    if outputs.ndim == 1:
        return np.arange(len(outputs)), None
    rows = np.argsort(-np.diagonal(outputs), kind="stable")
    return rows, _damped_root(outputs, rows, len(rows) / n_tokens, NUMPY)


def round_with_feedback(
    weight: Floats,
    feedback: Feedback,
    outputs: Floats,
    grid: Grid,
    n_tokens: float = np.inf,
    algebra: Algebra = NUMPY,
) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """The values and sub-scales of some rows. `grid` is for those rows alone.

    `outputs` is their G, from `n_tokens`.
    """
    rows, root = _row_order(outputs, n_tokens)
    n_rows, size = len(weight), _MAX_BLOCK_ROWS
    if root is not None:
        size = min(-(-n_rows // _ROW_BLOCKS), size)
        errors = np.empty((n_rows, len(feedback.order)), np.float32)

    values = np.empty((n_rows, len(feedback.order)), np.int8)
    sub_scales = np.empty((n_rows, len(feedback.order) // GROUP), np.int8)
    for first in range(0, n_rows, size):
        block = slice(first, first + size)
        own = rows[block]
        scales = grid.row_scales[own, None]
        ordered = np.take(pad_columns(weight[own]), feedback.order, axis=1)
        exact = target = np.ldexp(ordered, -grid.exponent)
        if root is not None and first:
            share = np.linalg.solve(root[block, block].T, root[:first, block].T)
            target = exact + share.astype(np.float32) @ errors[:first]
        in_units = (target * reciprocal(scales)).T.copy()
        levels, steps = _round_block(in_units, feedback, grid, algebra)
        if root is not None:
            errors[block] = exact - (levels * np.repeat(steps, GROUP, axis=0)).T * scales
        values[own] = levels.astype(np.int8)[np.argsort(feedback.order)].T
        sub_scales[np.ix_(own, feedback.order[::GROUP] // GROUP)] = steps.T
    return values, sub_scales


def _round_block(
    weights: Floats, feedback: Feedback, grid: Grid, algebra: Algebra
) -> tuple[Floats, Floats]:
    """[columns, rows] in row units, to levels of that shape and steps [groups, rows]."""
    n_columns, n_rows = weights.shape
    levels, errors = np.empty_like(weights), np.empty_like(weights)
    steps = np.empty((n_columns // GROUP, n_rows), np.float32)
    for first in range(0, n_columns, GROUP):
        group = slice(first, first + GROUP)
        shares = np.ascontiguousarray(feedback.upper[group, group].T)
        # Where the group should be, given the errors of the groups before it.
        if not (done := first % _BLOCK_COLUMNS):
            earlier = feedback.upper[:first, first : first + _BLOCK_COLUMNS]
            far = algebra.matmul(earlier.T, errors[:first])
        near = slice(first - done, first)
        pushes = far[done : done + GROUP] + feedback.upper[near, group].T @ errors[near]
        target = weights[group] + np.linalg.inv(shares) @ pushes
        if grid.format.has_sub_scales:
            candidates = grid.sub_scales(extremes(target) / landings(grid.format)[:, None])
        else:
            candidates = np.ones((1, n_rows), np.float32)
        levels[group], step = _round_group(
            target, candidates, shares, feedback.costs[group], grid.format.bounds
        )
        steps[first // GROUP], errors[group] = step, weights[group] - levels[group] * step
    return levels, steps


def _round_group(
    target: Floats, candidates: Floats, shares: Floats, costs: Floats, bounds: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Rounds [32, rows] with each of the steps [candidates, rows], and keeps each row's best."""
    n_rows = target.shape[1]
    # In units of the step, `moved` is the target plus the feedback from the columns before it.
    errors = (target[:, None] * reciprocal(candidates)).reshape(GROUP, -1)
    levels, misses = np.empty_like(errors), np.empty_like(errors)
    low, high = np.array(bounds, np.float32)
    for column, (level, moved) in enumerate(zip(levels, misses, strict=True)):
        np.dot(shares[column, : column + 1], errors[: column + 1], out=moved)
        np.minimum(np.maximum(np.rint(moved, out=level), low, out=level), high, out=level)
        errors[column] -= level
    misses -= levels
    losses = (costs @ np.square(misses, out=misses)).reshape(-1, n_rows) * candidates**2
    losses = np.where(candidates == 0, costs @ (shares @ target) ** 2, losses)
    best = losses.argmin(axis=0) * n_rows + np.arange(n_rows)
    return levels[:, best], candidates.ravel()[best]
