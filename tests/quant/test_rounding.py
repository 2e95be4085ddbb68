import numpy as np
import pytest

from edgellm.graph.constants import sub_scale_limit
from edgellm.quant.gptq import Feedback, round_with_feedback
from edgellm.quant.grid import Grid, round_to_nearest
from edgellm.quant.hessian import Hessian


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def covariance(size, seed):
    """With a few loud directions, as real activations have."""
    mix = normal(size, size, seed=seed) * 0.93 ** np.arange(size, dtype=np.float32)
    return mix @ mix.T


def with_feedback(weight, encoding, hessian=None):
    rows, columns = weight.shape
    hessian = hessian or Hessian(covariance(columns, 1), covariance(rows, 2))
    grid = Grid.with_headroom(weight, encoding)
    values, sub_scales = round_with_feedback(
        weight, Feedback.of(hessian.inputs), hessian.outputs, grid
    )
    return grid.matrix(values, sub_scales)


METHODS = pytest.mark.parametrize("method", [round_to_nearest, with_feedback])
TYPES = pytest.mark.parametrize(
    ("encoding", "limit"), [("int4", 0.2), ("int5", 0.1), ("int8", 0.03)]
)


def relative(matrix, weight):
    error = matrix.to_float(weight.shape[1]).astype(float) - weight
    return np.linalg.norm(error) / np.linalg.norm(weight.astype(float))


@METHODS
@TYPES
@pytest.mark.parametrize("columns", [33, 100, 172])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_matrices_obey_the_format_at_any_scale(method, encoding, limit, columns, scale):
    weight = normal(19, columns) * np.float32(scale)
    weight[:, -1] *= 5
    matrix = method(weight, encoding)
    low, high = {"int4": (-8, 7), "int5": (-16, 15), "int8": (-127, 127)}[encoding]
    assert low <= matrix.values.min() <= matrix.values.max() <= high
    assert not matrix.values[:, columns:].any()
    assert matrix.row_scales.min() > 0
    assert relative(matrix, weight) < limit


@METHODS
@TYPES
def test_zeros_stay_exact_and_vanishing_groups_become_zeros(method, encoding, limit):
    weight = normal(24, 96)
    weight[:, 32:64] *= 1e-30
    weight[::5] = 0
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        matrix = method(weight, encoding)
        assert not method(0 * weight, encoding).to_float(96).any()
    assert not matrix.to_float(96)[::5].any()
    assert relative(matrix, weight) < limit
    assert method is with_feedback or not matrix.to_float(96)[:, 32:64].any()


def test_wide_rows_keep_their_sub_scales_within_the_limit():
    matrix = round_to_nearest(normal(2, 20000), "int4")
    assert np.abs(matrix.sub_scales).max() == sub_scale_limit(20000) < 127


@pytest.mark.parametrize("columns", [64, 2048, 20000])
def test_an_int5_value_times_its_sub_scale_keeps_the_bound_of_int4(columns):
    matrix = round_to_nearest(normal(2, columns), "int5")
    assert np.abs(matrix.sub_scales).max() == sub_scale_limit(columns) // 2


def test_the_scale_search_beats_plain_rounding():
    weight = normal(64, 256)
    groups = weight.reshape(-1, 32)
    steps = np.take_along_axis(groups, np.abs(groups).argmax(axis=1)[:, None], axis=1) / -8
    plain = np.linalg.norm(np.clip(np.rint(groups / steps), -8, 7) * steps - groups)
    assert relative(round_to_nearest(weight, "int4"), weight) < 0.96 * plain / np.linalg.norm(
        weight
    )


def test_feedback_along_each_side_lowers_the_cost():
    weight, full = normal(64, 100), Hessian(covariance(100, 1), covariance(64, 2))
    matrices = (
        round_to_nearest(weight, "int4"),
        with_feedback(weight, "int4", Hessian(full.inputs, full.row_weights)),
        with_feedback(weight, "int4", full),
    )
    nearest, one_sided, two_sided = (full.divergence(m.to_float(100) - weight) for m in matrices)
    assert two_sided < 0.6 * one_sided < 0.1 * nearest


def test_the_scale_search_spares_the_columns_that_cost_most():
    weight, costs = normal(64, 100), np.where(np.arange(100) % 16, 1, 50).astype(np.float32)
    cost = Hessian(costs, np.ones(64, np.float32))
    plain, weighted = (round_to_nearest(weight, "int4", each) for each in (None, costs))
    errors = [cost.divergence(matrix.to_float(100) - weight) for matrix in (plain, weighted)]
    assert errors[1] < 0.7 * errors[0]


def test_feedback_reaches_across_the_blocks_of_a_wide_matrix():
    """Each column repeats one that is 320 away, and only that one can make up for its error."""
    weight, twins = normal(16, 640), np.tile(np.eye(320, dtype=np.float32), (2, 2))
    cost = Hessian(twins, np.ones(16, np.float32))
    matrices = round_to_nearest(weight, "int4"), with_feedback(weight, "int4", cost)
    nearest, fed_back = (cost.divergence(m.to_float(640) - weight) for m in matrices)
    assert fed_back < 0.7 * nearest


@pytest.mark.parametrize("dark", [slice(0, 1), slice(10, 90), slice(None)])
def test_channels_that_calibration_never_lights_keep_their_weights(dark):
    weight, inputs = normal(16, 100), covariance(100, 1)
    inputs[dark], inputs[:, dark] = 0, 0
    matrix = with_feedback(weight, "int4", Hessian(inputs, np.zeros((16, 16), np.float32)))
    assert relative(matrix, weight) < 0.35
