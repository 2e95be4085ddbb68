"""The vector matrix kernels alone, against int64 arithmetic in numpy."""

import numpy as np
import pytest

from tests.support.linux import ARM_BOARDS, X86_SETS, board_with
from tests.support.native import STRICT
from tools.linux import matrix

SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Instructions per multiply-accumulate, for one token and for eight. docs/linux.md has the counts.
LIMITS = {"neon": (0.32, 0.26), "dotprod": (0.20, 0.12), "i8mm": (0.20, 0.11)}


@pytest.mark.parametrize("encoding", ["int4", "int5", "int8"])
@pytest.mark.parametrize("kernels", [*ARM_BOARDS, *X86_SETS])
def test_matmuls_are_exact_at_the_ends_of_every_range(kernels, encoding):
    board = board_with(kernels)
    command = matrix.build(board, encoding, "gcc", *STRICT, *SANITIZE * (kernels in X86_SETS))
    # Past a batch of tokens, and past the panel of i8mm in both directions.
    for rows, columns, n_tokens in ((16, 32, 1), (272, 64, 19), (32, 2080, 9)):
        for extreme in (False, True):
            problem = matrix.random_problem(encoding, rows, columns, n_tokens, extreme)
            results, _ = matrix.multiply(command, board, problem)
            np.testing.assert_array_equal(results, problem.expected())


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
@pytest.mark.parametrize("kernels", ARM_BOARDS)
def test_instructions_per_multiply_accumulate_stay_low(kernels, toolchain):
    board = board_with(kernels)
    command = matrix.build(board, "int4", toolchain, *STRICT)
    for n_tokens, limit in zip((1, 8), LIMITS[kernels], strict=True):
        problem = matrix.random_problem("int4", matrix.ROWS, matrix.COLUMNS, n_tokens)
        # No instruction of these sets does more than 32 multiply-accumulates.
        assert 1 / 32 < matrix.instructions_per_mac(command, board, problem) <= limit
