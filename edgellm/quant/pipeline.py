"""The order of the quantiser's stages at each effort, and its report."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.graph import Graph, constants
from edgellm.graph.constants import Fixed, Matrix, encode
from edgellm.graph.numerics import Floats
from edgellm.model import Model
from edgellm.progress import SILENT, Progress
from edgellm.quant.calibration import Calibration
from edgellm.quant.checkpoint import Arrays, Checkpoint
from edgellm.quant.compensation import ErrorCompensation
from edgellm.quant.evaluation import evaluate, fresh_chunks
from edgellm.quant.gptq import round_with_feedback
from edgellm.quant.grid import Grid, relative_error, round_to_nearest
from edgellm.quant.hessian import Hessian
from edgellm.quant.mixed import Sizer, choose_types
from edgellm.quant.samples import affordable_samples, count_weights, sample_length
from edgellm.quant.search import Search
from edgellm.quant.slices import WeightSlice, by_constant, slices_of
from edgellm.quant.training import distil
from edgellm.quant.transforms import Skipped
from edgellm.quant.weight_types import matrix_tensors, shape_graph, typed_graph

_REPORT_SAMPLES, _REPORT_LENGTH = 16, 128

# From a constant's name and slices, to its matrix and the error of each slice.
Rounder = Callable[[str, list[WeightSlice]], tuple[Matrix, list[float]]]


@dataclass(frozen=True)
class Quantised:
    graph: Graph  # with its `integers` filled
    report: dict[str, Any]  # ready for JSON


@dataclass
class _Rounded:
    graph: Graph
    matrices: dict[str, Matrix] = field(default_factory=dict)
    errors: dict[WeightSlice, float] = field(default_factory=dict)
    norms: dict[str, Floats] = field(default_factory=dict)  # in place of the graph's own
    applied: dict[str, int] = field(default_factory=dict)
    skipped: dict[Skipped, int] = field(default_factory=dict)

    def as_arrays(self) -> Arrays:
        """The matrices and their errors."""
        arrays = {f"error/{each.name}": np.array(error) for each, error in self.errors.items()}
        for name, matrix in self.matrices.items():
            parts = vars(matrix).items()
            arrays |= {f"{key}/{name}": np.asarray(part) for key, part in parts if part is not None}
        return arrays

    @classmethod
    def from_arrays(cls, model: Model, graph: Graph, arrays: Arrays) -> "_Rounded":
        slices = slices_of(graph, model.spec)
        matrices = {
            name: Matrix(
                arrays[f"values/{name}"],
                arrays.get(f"sub_scales/{name}"),
                arrays[f"row_scales/{name}"],
                int(arrays[f"exponent/{name}"]),
            )
            for name in by_constant(slices)
        }
        return cls(graph, matrices, {p: float(arrays[f"error/{p.name}"]) for p in slices})

    def integer_graph(self) -> Graph:
        graph = self.graph
        integers: dict[str, Fixed | Matrix] = {
            name: self.matrices[name]
            if constant.is_matrix
            else encode(constant, self.norms[name] if name in self.norms else graph.reals[name]())
            for name, constant in graph.constants.items()
        }
        return replace(graph, integers=integers)


def quantise(
    model: Model,
    options: Options,
    progress: Progress = SILENT,
    weight_bytes: Sizer = constants.weight_bytes,
) -> Quantised:
    """`weight_bytes` gives the size of some constants as the target stores them."""
    if model.spec.encoder or model.spec.pooling:
        options = _for_an_encoder(options, progress)
    reference = shape_graph(model, options)
    _check(model, options, weight_bytes(reference.constants))
    checkpoint = Checkpoint(None, progress)
    if options.effort == "best":
        checkpoint = Checkpoint.of(model, options, progress)
    if options.effort == "quick":
        rounded = _quick(model, reference, options, weight_bytes, progress)
    else:
        calibration = Calibration(model, reference, options, checkpoint, progress)
        rounded = _calibrated(calibration, weight_bytes)
        if options.effort == "best":
            _distil(rounded, calibration)

    graph = rounded.integer_graph()
    report: dict[str, Any] = {
        "effort": options.effort,
        "weight_bytes": weight_bytes(graph.constants),
        "tensors": _tensor_report(rounded.errors),
        "applied": dict(rounded.applied),
        "skipped": [
            {"kind": skip.kind, "reason": skip.reason, "count": count}
            for skip, count in rounded.skipped.items()
        ],
    }
    if options.max_weight_bytes is not None:
        kinds = [tensor["type"] for tensor in report["tensors"]]
        progress.note(f"{kinds.count('int8')} of the {len(kinds)} matrices are int8.")
    for skip, count in rounded.skipped.items():
        progress.note(f"Skipped the {skip.kind}{f' {count} times' * (count > 1)}: {skip.reason}.")
    if options.effort != "quick":
        report |= _measure(graph, reference, model, options, progress)
    checkpoint.remove()
    return Quantised(graph, report)


def _for_an_encoder(options: Options, progress: Progress) -> Options:
    """The other efforts learn from text that the model writes, and an encoder writes none."""
    if options.calibration is not None:
        raise InputError("An encoder is rounded as it is. Leave out --calibration.")
    if "effort" in options.stated and options.effort != "quick":
        progress.note("An encoder is rounded to the nearest values at every --effort.")
    return replace(options, effort="quick")


def _check(model: Model, options: Options, size_bytes: int) -> None:
    if (limit := options.max_weight_bytes) is not None and size_bytes > limit:
        raise DoesNotFitError(
            f"The weights need at least {size_bytes:,} bytes, which is {size_bytes - limit:,} more "
            "than --max-weight-bytes. Raise it, or use a smaller model.",
            weight_bytes=size_bytes,
        )
    if options.calibration is not None and model.tokenizer is None:
        raise InputError("--calibration is text, but the model has no tokenizer. Pass --tokenizer.")


def _quick(
    model: Model, reference: Graph, options: Options, weight_bytes: Sizer, progress: Progress
) -> _Rounded:
    """With nothing measured, every tensor counts the same, so spare bytes go to the smallest."""
    gains = dict.fromkeys(matrix_tensors(reference), 1.0)
    graph = typed_graph(model, options, choose_types(model, options, gains, weight_bytes))

    def rounder(name: str, stack: list[WeightSlice]) -> tuple[Matrix, list[float]]:
        real = graph.reals[name]()
        matrix = round_to_nearest(real, stack[0].whole.encoding)
        return matrix, [relative_error(real, matrix, each.rows) for each in stack]

    return _round(model, graph, rounder, progress)


def _calibrated(calibration: Calibration, weight_bytes: Sizer) -> _Rounded:
    options, progress = calibration.options, calibration.progress
    search = Search(calibration.model, calibration.graph, calibration.hessians())
    search.run(options, progress)
    model = search.model
    types = choose_types(model, options, search.tensor_costs(), weight_bytes)
    graph = typed_graph(model, options, types)
    compensation = ErrorCompensation(graph, calibration.refit_batches())

    def rounder(name: str, stack: list[WeightSlice]) -> tuple[Matrix, list[float]]:
        hessians = [search.hessians[each.name] for each in stack]
        row_costs = np.concatenate([h.row_weights * h.column_weights.sum() for h in hessians])
        compensation.matrices[name], errors = _round_stack(
            compensation.target(name, row_costs), stack, hessians
        )
        return compensation.matrices[name], errors

    arrays = calibration.checkpoint.stage(
        "rounded weights", lambda: _round(model, graph, rounder, progress).as_arrays()
    )
    rounded = _Rounded.from_arrays(model, graph, arrays)
    return replace(rounded, applied=search.applied, skipped=search.skipped)


def _round_stack(
    real: Floats, stack: list[WeightSlice], hessians: list[Hessian]
) -> tuple[Matrix, list[float]]:
    grid = Grid.with_headroom(real, stack[0].whole.encoding)
    pairs = list(zip((each.rows for each in stack), hessians, strict=True))
    parts = [round_with_feedback(real[rows], cost, grid.part(rows)) for rows, cost in pairs]
    values, sub_scales = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    matrix = grid.matrix(values, sub_scales)
    error = matrix.to_float(real.shape[1]) - real
    return matrix, [cost.divergence(error[rows]) for rows, cost in pairs]


def _round(model: Model, graph: Graph, rounder: Rounder, progress: Progress) -> _Rounded:
    """One matrix at a time, in the order of their first use."""
    rounded = _Rounded(graph)
    with progress.task("Rounding the weights", count_weights(graph)) as advance:
        for name, stack in by_constant(slices_of(graph, model.spec)).items():
            rounded.matrices[name], errors = rounder(name, stack)
            rounded.errors |= dict(zip(stack, errors, strict=True))
            advance(math.prod(graph.constants[name].shape))
    return rounded


def _distil(rounded: _Rounded, calibration: Calibration) -> None:
    if student := distil(rounded.graph, rounded.matrices, calibration):
        rounded.matrices, rounded.norms = student.matrices(), student.norms()
        rounded.applied["distillation"] = 1
    else:
        rounded.skipped[Skipped("distillation", "it did not lower the error")] = 1


def _tensor_report(errors: dict[WeightSlice, float]) -> list[dict[str, Any]]:
    total = sum(errors.values()) or 1
    rows: dict[str, dict[str, Any]] = {}
    for each, error in errors.items():
        empty = {"name": each.tensor, "type": each.whole.encoding, "bytes": 0, "error_share": 0}
        row = rows.setdefault(each.tensor, empty)
        row["bytes"] += each.size_bytes
        row["error_share"] += error / total
    return list(rows.values())


def _measure(
    graph: Graph, reference: Graph, model: Model, options: Options, progress: Progress
) -> dict[str, float]:
    shape = affordable_samples(graph, _REPORT_SAMPLES), sample_length(graph, _REPORT_LENGTH)
    chunks = fresh_chunks(reference, model.tokenizer, shape, options.seed, progress)
    result = evaluate(graph, reference, chunks, progress)
    progress.note(
        f"KL divergence from the float model on fresh samples: {result.kl:.4f} "
        f"(standard error {result.kl_error:.4f}), with top-1 agreement of {result.top1:.1%}."
    )
    return {"kl": result.kl, "kl_error": result.kl_error, "top1": result.top1}
