"""The vector matrix kernels alone, against int64 arithmetic in numpy."""

import numpy as np
import pytest

from edgellm.device.emulators import emulator_command
from tests.support import needs
from tests.support.linux import ARM_BOARDS, X86_SETS, board_or_model, board_with, runs_here
from tests.support.native import STRICT
from tools.linux import cycles, matrix

SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Instructions per multiply-accumulate, for one token and for eight. docs/linux.md has the counts.
LIMITS = {"neon": (0.33, 0.26), "dotprod": (0.20, 0.12), "i8mm": (0.20, 0.11)}
CYCLE_LIMITS = [("cortex-a53", 1, 0.45), ("cortex-a53", 2, 0.37), ("cortex-a72", 3, 0.17)]


def wrong_results(kernels, encoding, *more_flags):
    board, flags = board_or_model(kernels)
    image = matrix.image(board, encoding, "gcc", *STRICT, *flags, *more_flags)
    command = emulator_command(board, image, "qemu") if board.emulators else [image]
    # Several batches, past the panel of i8mm in both directions, and then each size of batch.
    shapes = [(16, 32, 1), (272, 64, 19), (32, 2080, 9)]
    cases = [(*shape, extreme) for shape in shapes for extreme in (False, True)]
    cases += [(32, 96, n_tokens, False) for n_tokens in range(2, 9)]
    problems = {case: matrix.random_problem(encoding, *case) for case in cases}
    return [
        case
        for case, problem in problems.items()
        if not np.array_equal(matrix.multiply(command, board, problem)[0], problem.expected())
    ]


@pytest.mark.parametrize("encoding", ["int4", "int5", "int8"])
@pytest.mark.parametrize("kernels", [*ARM_BOARDS, *X86_SETS])
def test_matmuls_are_exact_at_the_ends_of_every_range(kernels, encoding):
    assert not wrong_results(kernels, encoding)
    if kernels in X86_SETS and runs_here(kernels):
        assert not wrong_results(kernels, encoding, *SANITIZE, "-O0")


def test_the_model_of_vnni_is_what_runs_in_its_absence():
    if runs_here("avxvnni"):
        pytest.skip("this processor runs the instructions themselves")
    assert len(wrong_results("avxvnni", "int8", "-DMODEL_FIRST_BYTE=int8_t")) == 13


@pytest.mark.parametrize(("core", "n_tokens", "limit"), CYCLE_LIMITS)
def test_estimated_cycles_per_multiply_accumulate_stay_low(core, n_tokens, limit):
    board_with("neon")
    needs.tool("llvm-mca")
    # Neither core's model does more than 16 multiply-accumulates in a cycle.
    assert 1 / 16 < cycles.cycles_per_mac(core, "int4", "gcc", n_tokens) <= limit


@pytest.mark.parametrize("toolchain", ["gcc", "zig"])
@pytest.mark.parametrize("kernels", ARM_BOARDS)
def test_instructions_per_multiply_accumulate_stay_low(kernels, toolchain):
    board = board_with(kernels)
    command = matrix.build(board, "int4", toolchain, *STRICT)
    for n_tokens, limit in zip((1, 8), LIMITS[kernels], strict=True):
        problem = matrix.random_problem("int4", matrix.ROWS, matrix.COLUMNS, n_tokens)
        # No instruction of these sets does more than 32 multiply-accumulates.
        assert 1 / 32 < matrix.instructions_per_mac(command, board, problem) <= limit
