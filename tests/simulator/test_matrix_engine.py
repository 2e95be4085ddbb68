import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.graph.constants import Matrix, multiplier_budget, sub_scale_limit
from edgellm.simulator.matrix_engine import choose_engine, numpy_matmul, tvm_matmul

ENGINES = pytest.mark.parametrize("engine", [numpy_matmul, tvm_matmul])


@ENGINES
@pytest.mark.parametrize("n_tokens", [1, 2, 7])
@pytest.mark.parametrize("has_sub_scales", [True, False])
def test_matmuls_equal_integer_arithmetic(engine, n_tokens, has_sub_scales):
    rng = np.random.default_rng(0)
    values = rng.integers(*(-8, 8) if has_sub_scales else (-127, 128), (23, 96), np.int8)
    values.flags.writeable = False
    sub_scales = rng.integers(-127, 128, (23, 3), np.int8)
    matrix = Matrix(values, sub_scales if has_sub_scales else None, np.ones(23, np.int16), 0)
    x = rng.integers(-127 * 255, 127 * 255, (n_tokens, 96))
    weights = values.astype(np.int64) * (np.repeat(sub_scales, 32, axis=1) if has_sub_scales else 1)
    assert np.array_equal(engine(matrix, slice(2, 23), x), x @ weights[2:].T)


@ENGINES
@pytest.mark.parametrize("columns", [2048, 65536])
def test_the_largest_allowed_sum_is_exact(engine, columns):
    groups, limit = columns // 32, sub_scale_limit(columns)
    values, sub_scales = np.full((1, columns), -8, np.int8), np.full((1, groups), limit, np.int8)
    x = np.full((1, columns), -127 * (multiplier_budget(columns) // groups))
    matrix = Matrix(values, sub_scales, np.ones(1, np.int16), 0)
    assert engine(matrix, slice(0, 1), x)[0, 0] == -8 * limit * x.sum() > 2**30


def test_the_environment_chooses_the_engine(monkeypatch):
    monkeypatch.setenv("EDGELLM_ENGINE", "tvm")
    assert choose_engine() is tvm_matmul
    monkeypatch.setenv("EDGELLM_ENGINE", "numpy")
    assert choose_engine() is numpy_matmul
    monkeypatch.setenv("EDGELLM_ENGINE", "blas")
    with pytest.raises(InputError, match="EDGELLM_ENGINE is 'blas'"):
        choose_engine()


@pytest.mark.parametrize(("n_rows", "expected"), [(2048, "numpy"), (2049, "tvm")])
def test_only_a_large_matrix_starts_tvm(n_rows, expected, monkeypatch):
    monkeypatch.delenv("EDGELLM_ENGINE", raising=False)
    for name in "numpy", "tvm":
        target = f"edgellm.simulator.matrix_engine.{name}_matmul"
        monkeypatch.setattr(target, lambda *_, name=name: name)
    matrix = Matrix(np.zeros((n_rows, 64), np.int8), None, np.ones(n_rows, np.int16), 0)
    assert choose_engine()(matrix, slice(0, 1), np.zeros((1, 64))) == expected


def test_numpy_serves_where_tvm_is_missing(monkeypatch):
    monkeypatch.delenv("EDGELLM_ENGINE", raising=False)
    monkeypatch.setattr("edgellm.simulator.matrix_engine.find_spec", lambda name: None)
    assert choose_engine() is numpy_matmul
