"""The order of the quantiser's stages at each effort, and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.graph import Graph, constants
from edgellm.graph.formats import FORMATS, WeightFormat
from edgellm.model import Model
from edgellm.progress import SILENT, Progress
from edgellm.quant.calibration import Calibration
from edgellm.quant.checkpoint import Arrays, Checkpoint
from edgellm.quant.distance import float_results, scores
from edgellm.quant.mixed import Costs, Sizer, choose_types
from edgellm.quant.rounding import Rounded, round_calibrated, round_nearest
from edgellm.quant.samples import count_weights
from edgellm.quant.search import Search
from edgellm.quant.slices import WeightSlice, slices_of
from edgellm.quant.training import distil
from edgellm.quant.transforms import Skipped
from edgellm.quant.weight_types import matrix_tensors, shape_graph, typed_graph

RESUMABLE_WEIGHTS = 10**7  # `normal` finishes a smaller model within about a minute


@dataclass(frozen=True)
class Quantised:
    graph: Graph  # with its `integers` filled
    report: dict[str, Any]  # ready for JSON


@dataclass(frozen=True)
class _Job:
    model: Model
    reference: Graph  # the float model, with the types that the options name
    options: Options
    progress: Progress
    weight_bytes: Sizer
    formats: Sequence[WeightFormat]

    @property
    def even_costs(self) -> Costs:
        """Every tensor counts the same, so spare bytes go to the smallest."""
        noise = {name: 4.0**-format.bits for name, format in FORMATS.items()}
        return dict.fromkeys(matrix_tensors(self.reference), noise)

    def unmeasured(self) -> Rounded:
        model, options = self.model, self.options
        types = choose_types(model, options, self.even_costs, self.weight_bytes, self.formats)
        graph = typed_graph(model, options, types)
        return round_nearest(graph, slices_of(graph, model.spec), None, self.progress)

    def quick(self) -> Rounded:
        options = replace(self.options, effort="quick", calibration=None)
        nothing = Checkpoint(None, self.progress)
        return self.measured(
            Calibration(self.model, self.reference, options, nothing, self.progress)
        )

    def measured(self, calibration: Calibration) -> Rounded:
        with np.errstate(over="ignore", invalid="ignore"):
            options, survey = calibration.options, calibration.survey()
        if not all(np.isfinite(values).all() for values in survey.as_arrays().values()):
            self.progress.warn(
                "The model's values overflow float32 when squared, so nothing could be measured, "
                "and its weights are rounded as they are. Check the result with `edgellm eval`."
            )
            return self.unmeasured()
        search = Search(self.model, self.reference, survey)
        search.run(options, self.progress)
        model, applied, skipped = search.model, search.applied, search.skipped
        # The next weights for the same firmware must get the same types, so shapes decide.
        by_shapes = options.updatable and options.effort == "quick"
        costs = self.even_costs if by_shapes else search.tensor_costs()
        types = choose_types(model, options, costs, self.weight_bytes, self.formats)
        del search
        graph = typed_graph(model, options, types)
        slices = slices_of(graph, model.spec)
        if options.effort == "quick":
            rounded = round_nearest(graph, slices, survey, self.progress)
        else:
            rounded = round_calibrated(graph, slices, survey, calibration)
        rounded.applied, rounded.skipped = applied, skipped
        if options.effort == "best":
            _distil(rounded, calibration)
        return rounded

    def best_of_two(self) -> tuple[Rounded, dict[str, Any]]:
        """The result of the effort asked for, or `quick`'s if that is closer on held-out text."""
        model, options, progress = self.model, self.options, self.progress
        checkpoint = Checkpoint(None, progress)
        if options.effort == "best" or count_weights(self.reference) >= RESUMABLE_WEIGHTS:
            checkpoint = Checkpoint.of(model, options, progress, [f.name for f in self.formats])
        calibration = Calibration(model, self.reference, options, checkpoint, progress)
        texts = calibration.held_out()
        with progress.task("Reading held-out text in float"):
            stored = checkpoint.stage(
                "held-out text",
                lambda: {str(n): x for n, x in enumerate(float_results(self.reference, texts))},
            )

        def score(rounded: Rounded) -> Arrays:
            graph, found = rounded.integer_graph(), []
            with progress.task("Comparing with the float model", len(texts)) as advance:
                for number, text in enumerate(texts):
                    found.append(scores(graph, text, stored[str(number)]))
                    advance()
            return dict(zip(("kl", "top1"), np.concatenate(found, axis=1), strict=True))

        progress.note(f"First the quick effort, which {options.effort} has to beat.")
        quick = checkpoint.stage("score of the quick effort", lambda: score(self.quick()))
        progress.note(f"Now the {options.effort} effort.")
        rounded = self.measured(calibration)
        own = score(rounded)
        held_out = {"quick": float(quick["kl"].mean()), options.effort: float(own["kl"].mean())}
        kept = options.effort if held_out[options.effort] <= held_out["quick"] else "quick"
        if kept == "quick":
            del rounded  # two sets of weights need not fit in memory
            rounded, own = self.quick(), quick
        progress.note(
            f"KL divergence from the float model on held-out text: {held_out[options.effort]:.4f} "
            f"at {options.effort} and {held_out['quick']:.4f} at quick, so the export keeps "
            f"{kept}'s weights. Their top-1 agreement is {own['top1'].mean():.1%}."
        )
        checkpoint.remove()
        return rounded, {
            "kl": held_out[kept],
            "kl_error": float(own["kl"].std()) / math.sqrt(len(own["kl"])),
            "top1": float(own["top1"].mean()),
            "held_out_kl": held_out,
            "kept": kept,
        }


def quantise(
    model: Model,
    options: Options,
    progress: Progress = SILENT,
    weight_bytes: Sizer = constants.weight_bytes,
    formats: Sequence[WeightFormat] = tuple(FORMATS.values()),
) -> Quantised:
    """`weight_bytes` gives the size of some constants as the target stores them, and `formats`
    are those that spare bytes may buy.
    """
    if is_encoder := model.spec.encoder or model.spec.pooling:
        options = _for_an_encoder(options, progress)
    reference = shape_graph(model, options)
    _check(model, options, weight_bytes(reference.constants))
    job = _Job(model, reference, options, progress, weight_bytes, formats)
    figures: dict[str, Any] = {}
    if options.effort == "quick":
        rounded = job.unmeasured() if is_encoder else job.quick()
    else:
        rounded, figures = job.best_of_two()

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
        counts = [f"{kinds.count(name)} in {name}" for name in FORMATS if name in kinds]
        progress.note(f"Of the {len(kinds)} matrices there are {', '.join(counts)}.")
    for skip, count in rounded.skipped.items() if figures else ():
        progress.note(f"Skipped the {skip.kind}{f' {count} times' * (count > 1)}: {skip.reason}.")
    return Quantised(graph, report | figures)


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


def _distil(rounded: Rounded, calibration: Calibration) -> None:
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
