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
from edgellm.quant.grid import Grid, extremes, landings, pad_columns, reciprocal
from edgellm.quant.hessian import Hessian

# Both covariances come from few samples, so they understate their quietest directions. This much of
# the median pivot is added to each diagonal. The mean would not do: a few directions can be
# thousands of times louder than the rest.
_DAMPING = 0.6
_ROW_BLOCKS = 8
_MAX_BLOCK_ROWS = 512  # keeps the candidates of a block in the cache


@dataclass(frozen=True)
class Feedback:
    """H = U diag(costs) U.T over the padded columns in `order`, with U unit upper triangular."""

    order: Ints  # whole groups, the most important first
    upper: Floats
    costs: Floats  # of a unit of rounding error in each column, after the later ones make up for it

    @classmethod
    def of(cls, inputs: Floats) -> "Feedback":
        damped = _damped(inputs)
        padded = pad_columns(pad_columns(damped).T)
        spare = np.arange(len(damped), len(padded))
        padded[spare, spare] = np.diagonal(damped).min() * 1e-6
        importance = np.diagonal(padded).reshape(-1, GROUP)
        within = np.argsort(-importance, axis=1, kind="stable")
        groups = np.argsort(-importance.sum(axis=1), kind="stable")
        order = (within[groups] + groups[:, None] * GROUP).ravel()
        root = _upper_root(padded[np.ix_(order, order)])
        pivots = np.diagonal(root)
        return cls(order, (root / pivots).astype(np.float32), (pivots**2).astype(np.float32))


def _damped(covariance: Floats) -> NDArray[Any]:
    """In float64, and in units of the mean of its diagonal."""
    damped, diagonal = covariance.astype(np.float64), np.diag_indices_from(covariance)
    damped /= damped[diagonal].mean() or 1
    # Rounding in the sums can leave it slightly indefinite.
    damped[diagonal] = damped[diagonal] * (1 + 1e-3) + 1e-6
    damped[diagonal] += _DAMPING * np.median(np.diagonal(np.linalg.cholesky(damped))) ** 2
    return damped


def _upper_root(covariance: NDArray[Any]) -> NDArray[Any]:
    """The upper triangular C for which it is C C.T."""
    return np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]


def _row_order(hessian: Hessian) -> tuple[Ints, NDArray[Any] | None]:
    """The most important first, with the root of G in that order if all of G is known."""
    rows = np.argsort(-hessian.row_weights, kind="stable")
    if hessian.outputs.ndim == 1:
        return rows, None
    return rows, _upper_root(_damped(hessian.outputs[np.ix_(rows, rows)]))


def expected_divergence(weight: Floats, hessian: Hessian) -> float:
    """About what `round_with_feedback` would add to the KL in int4, at a fraction of its cost."""
    feedback, (rows, root) = Feedback.of(hessian.inputs), _row_order(hessian)
    row_costs = hessian.row_weights.astype(np.float64)
    if root is not None:
        row_costs[rows] = np.diagonal(root) ** 2 * row_costs.mean() / (1 + _DAMPING)
    group_costs = feedback.costs.reshape(-1, GROUP).sum(axis=1) * hessian.column_weights.mean()
    absmaxes = np.abs(pad_columns(weight)).reshape(len(weight), -1, GROUP).max(axis=2)
    noise = (absmaxes[:, feedback.order[::GROUP] // GROUP].astype(np.float64) / 8) ** 2 / 12
    return float(row_costs @ noise @ group_costs) / (1 + _DAMPING) / 2


def round_with_feedback(
    weight: Floats, hessian: Hessian, grid: Grid
) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """The values and sub-scales of some rows. `grid` is for those rows alone."""
    feedback, (rows, root) = Feedback.of(hessian.inputs), _row_order(hessian)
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
        exact = target = np.ldexp(pad_columns(weight[own])[:, feedback.order], -grid.exponent)
        if root is not None and first:
            share = np.linalg.solve(root[block, block].T, root[:first, block].T)
            target = exact + share.astype(np.float32) @ errors[:first]
        levels, steps = _round_block((target * reciprocal(scales)).T.copy(), feedback, grid)
        if root is not None:
            errors[block] = exact - (levels * np.repeat(steps, GROUP, axis=0)).T * scales
        values[np.ix_(own, feedback.order)] = levels.T
        sub_scales[np.ix_(own, feedback.order[::GROUP] // GROUP)] = steps.T
    return values, sub_scales


def _round_block(weights: Floats, feedback: Feedback, grid: Grid) -> tuple[Floats, Floats]:
    """[columns, rows] in row units, to levels of that shape and steps [groups, rows]."""
    n_columns, n_rows = weights.shape
    levels, errors = np.empty_like(weights), np.empty_like(weights)
    steps = np.empty((n_columns // GROUP, n_rows), np.float32)
    for first in range(0, n_columns, GROUP):
        group = slice(first, first + GROUP)
        shares = np.ascontiguousarray(feedback.upper[group, group].T)
        # Where the group should be, given the errors of the groups before it.
        pushes = feedback.upper[:first, group].T @ errors[:first]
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
