"""Rounds a graph's matrices one at a time: to the nearest values, or with feedback."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from edgellm.graph import Graph
from edgellm.graph.constants import Fixed, Matrix, encode
from edgellm.graph.numerics import Floats
from edgellm.progress import Progress
from edgellm.quant.calibration import Calibration
from edgellm.quant.checkpoint import Arrays
from edgellm.quant.gptq import Feedback, round_with_feedback
from edgellm.quant.grid import Grid, relative_error, round_to_nearest
from edgellm.quant.hessian import Hessian
from edgellm.quant.samples import count_weights
from edgellm.quant.slices import WeightSlice, by_constant
from edgellm.quant.spill import Spill
from edgellm.quant.survey import Survey
from edgellm.quant.sweep import Sweep
from edgellm.quant.transforms import Skipped

_SAVE_EVERY_S = 120
_ERROR_ROWS = 128  # about this many of a slice's rows stand for all in the report

# From a constant's name and slices, to its matrix and the error of each slice.
Rounder = Callable[[str, list[WeightSlice]], tuple[Matrix, list[float]]]


@dataclass
class Rounded:
    graph: Graph
    matrices: dict[str, Matrix] = field(default_factory=dict)
    errors: dict[WeightSlice, float] = field(default_factory=dict)
    norms: dict[str, Floats] = field(default_factory=dict)  # in place of the graph's own
    applied: dict[str, int] = field(default_factory=dict)
    skipped: dict[Skipped, int] = field(default_factory=dict)

    def integer_graph(self) -> Graph:
        graph = self.graph
        integers: dict[str, Fixed | Matrix] = {
            name: self.matrices[name]
            if constant.is_matrix
            else encode(constant, self.norms[name] if name in self.norms else graph.reals[name]())
            for name, constant in graph.constants.items()
        }
        return replace(graph, integers=integers)


def round_nearest(
    graph: Graph, slices: list[WeightSlice], survey: Survey | None, progress: Progress
) -> Rounded:
    """Without a survey all columns count alike, and an error is relative to the weights."""

    def rounder(name: str, stack: list[WeightSlice]) -> tuple[Matrix, list[float]]:
        real, encoding = graph.reals[name](), stack[0].whole.encoding
        if survey is None:
            matrix = round_to_nearest(real, encoding)
            return matrix, [relative_error(real, matrix, each.rows) for each in stack]
        hessians = [survey.hessians[each.name] for each in stack]
        matrix = round_to_nearest(real, encoding, np.sum([h.inputs for h in hessians], axis=0))
        return matrix, _errors(real, matrix, stack, hessians)

    matrices: dict[str, Matrix] = {}
    return Rounded(graph, matrices, _round(graph, slices, rounder, matrices, progress))


def round_calibrated(
    graph: Graph, slices: list[WeightSlice], survey: Survey, calibration: Calibration
) -> Rounded:
    checkpoint, algebra, saved_at = calibration.checkpoint, calibration.algebra, time.monotonic()
    surveyed, rows = calibration.n_surveyed, checkpoint.load("rows between the layers")

    def with_feedback(name: str, stack: list[WeightSlice]) -> Arrays:
        nonlocal rows, saved_at
        hessians = [survey.hessians[each.name] for each in stack]
        if name in sweep.uses:
            if rows and rows["position"] <= sweep.uses[name][0]:
                sweep.restore(rows)
                rows = None
            powers = [survey.tokens[each.name] for each in stack]
            row_costs = np.concatenate([h.row_weights * h.column_weights.sum() for h in hessians])
            covariance, real = sweep.measure(name, np.sum(powers, axis=0), row_costs)
            feedbacks = [Feedback.of(covariance, sweep.n_tokens, algebra)] * len(stack)
            hessians = [
                Hessian(covariance, h.outputs * (own.mean() / sweep.n_tokens))
                for h, own in zip(hessians, powers, strict=True)
            ]
            if time.monotonic() - saved_at >= _SAVE_EVERY_S:
                checkpoint.save("rows between the layers", sweep.state())
                saved_at = time.monotonic()
        else:  # several uses or inputs, which the survey has added up
            real = graph.reals[name]()
            feedbacks = [Feedback.of(h.inputs, surveyed, algebra) for h in hessians]
        grid = Grid.with_headroom(real, stack[0].whole.encoding)
        parts = [
            round_with_feedback(real[p.rows], own, h.outputs, grid.part(p.rows), surveyed, algebra)
            for p, own, h in zip(stack, feedbacks, hessians, strict=True)
        ]
        matrix = grid.matrix(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        fields = {key: np.asarray(part) for key, part in vars(matrix).items() if part is not None}
        return fields | {"errors": np.array(_errors(real, matrix, stack, hessians))}

    def rounder(name: str, stack: list[WeightSlice]) -> tuple[Matrix, list[float]]:
        arrays = checkpoint.stage(name, lambda: with_feedback(name, stack), "rounded weights")
        scales = arrays.get("sub_scales"), arrays["row_scales"], int(arrays["exponent"])
        return Matrix(arrays["values"], *scales), arrays["errors"].tolist()

    with Spill() as store:
        sweep = Sweep(graph, calibration.batches, store.__getitem__, calibration.refits, algebra)
        errors = _round(graph, slices, rounder, store, calibration.progress)
        sweep.rounded.clear()  # its rows make room for the matrices
        sweep.floats.clear()
        return Rounded(graph, {name: store[name] for name in by_constant(slices)}, errors)


def _round(
    graph: Graph,
    slices: list[WeightSlice],
    rounder: Rounder,
    store: Spill | dict[str, Matrix],
    progress: Progress,
) -> dict[WeightSlice, float]:
    """Fills `store` in the order of the matrices' first use, and gives the errors."""
    errors: dict[WeightSlice, float] = {}
    with progress.task("Rounding the weights", count_weights(graph)) as advance:
        for name, stack in by_constant(slices).items():
            store[name], own = rounder(name, stack)
            errors |= dict(zip(stack, own, strict=True))
            advance(math.prod(graph.constants[name].shape))
    return errors


def _errors(
    real: Floats, matrix: Matrix, stack: list[WeightSlice], hessians: list[Hessian]
) -> list[float]:
    """The KL that each slice's rounding is predicted to add."""
    errors = []
    for part, hessian in zip(stack, hessians, strict=True):
        rows = np.arange(part.shape[0])
        if hessian.outputs.ndim == 1:
            rows = rows[:: max(len(rows) // _ERROR_ROWS, 1)]
            shares = hessian.outputs[rows]
            hessian = Hessian(hessian.inputs, shares * hessian.outputs.sum() / (shares.sum() or 1))
        rows = rows + part.rows.start
        scales = np.ldexp(matrix.row_scales[rows, None].astype(np.float32), matrix.exponent)
        errors.append(
            hessian.divergence(matrix.integers(rows)[:, : real.shape[1]] * scales - real[rows])
        )
    return errors
