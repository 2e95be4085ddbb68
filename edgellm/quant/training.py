"""Runs a distillation: how much text it gets, in what order, and where it resumes."""

import math
import time
from collections.abc import Mapping
from functools import cache

import numpy as np

from edgellm.graph import Graph
from edgellm.graph.constants import Matrix
from edgellm.graph.numerics import Ints
from edgellm.quant.calibration import Calibration
from edgellm.quant.distil import Student
from edgellm.quant.hessian import small_batches
from edgellm.quant.samples import Purpose, count_weights, sample_length

# The time taken is about the tokens times the weights, so large models get fewer tokens.
_TOKEN_WEIGHTS = 2 * 10**12
_MIN_TOKENS, _MAX_TOKENS = 1 << 14, 1 << 18
_STEP_TOKENS = 512
_HELD_OUT = 6  # samples that decide whether the result is kept
# With fewer tokens than that, moving the levels undoes more of the rounding's care than it gains.
_WEIGHTS_PER_TOKEN = 32
_SAVE_EVERY_S = 60


def distil(
    graph: Graph, matrices: Mapping[str, Matrix], calibration: Calibration
) -> Student | None:
    """The trained student, or None if it is no closer to the float model than at the start."""
    checkpoint, progress = calibration.checkpoint, calibration.progress
    n_weights = count_weights(graph)
    n_tokens = min(max(_TOKEN_WEIGHTS // n_weights, _MIN_TOKENS), n_weights, _MAX_TOKENS)
    count = max(n_tokens // sample_length(graph), 4 * _HELD_OUT)
    samples = calibration.samples(count, Purpose.DISTIL)
    held_out, batches = (
        samples[:_HELD_OUT],
        list(small_batches([samples[_HELD_OUT:]], _STEP_TOKENS)),
    )
    batches += calibration.text(math.ceil(len(batches) / 2))
    order = np.random.default_rng(calibration.options.seed).permutation(len(batches))

    real = cache(lambda name: graph.reals[name]())
    student = Student(graph, real, matrices, n_weights <= _WEIGHTS_PER_TOKEN * n_tokens)
    before = _divergence(student, held_out)
    if state := checkpoint.load("distillation"):
        student.restore(state)
    saved_at = time.monotonic()
    with progress.task("Distilling", len(order) - student.steps_done) as advance:
        for number in order[student.steps_done :]:
            student.step(batches[number], len(order))
            if time.monotonic() - saved_at >= _SAVE_EVERY_S:
                checkpoint.save("distillation", student.state())
                saved_at = time.monotonic()
            advance()
    return student if _divergence(student, held_out) < before else None


def _divergence(student: Student, samples: Ints) -> float:
    return sum(map(student.divergence, small_batches([samples], _STEP_TOKENS)))
