"""What no other test of the results would show: the mma's layout, and which steps share a stage."""

import ctypes
import subprocess

import numpy as np
import pytest

from edgellm.codegen import cuda
from tests.support.cuda import SHIM, GpuLibrary, assert_same_logits, gpu_export
from tests.support.models import layer, random_model, random_tokens, tiny
from tests.support.needs import tool

# CUTLASS describes the same instruction in other terms, as SM80_16x8x32_S32S8S8S32_TN in
# cute/atom/mma_traits_sm80.hpp. A lane, then an element, is split into these sizes, lowest first,
# and the strides give its index in a column-major matrix. B is transposed.
A = (4, 8, 4, 2, 2), (64, 1, 16, 8, 256)
B = (4, 8, 4, 2), (32, 1, 8, 128)
D = (4, 8, 2, 2), (32, 1, 16, 8)

WRAPPER = """
#include "mma.h"
extern "C" void mma(mma_fragments *lanes)
{
    run_mma([=](unsigned lane) -> mma_fragments & { return lanes[lane]; });
}
"""


def fragments(matrix, layout):
    """[lanes, elements]"""
    sizes, strides = layout
    indices = np.tensordot(strides, np.indices(sizes), 1).reshape(32, -1, order="F")
    return np.ascontiguousarray(matrix.ravel(order="F")[indices])


def test_the_shims_mma_agrees_with_the_layouts_of_cutlass(tmp_path):
    command = [tool("g++"), "-shared", "-fPIC", f"-I{SHIM}", "-x", "c++", "-"]
    subprocess.run([*command, "-o", tmp_path / "mma.so"], input=WRAPPER, text=True, check=True)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (rows, 32), np.int8) for rows in (16, 8))
    given = [fragments(a, A).view(np.int32), fragments(b, B).view(np.int32)]
    lanes = np.concatenate([*given, np.zeros((32, 4), np.int32)], axis=1)
    ctypes.CDLL(tmp_path / "mma.so").mma(ctypes.c_void_p(lanes.ctypes.data))
    np.testing.assert_array_equal(lanes[:, 6:], fragments(a.astype(int) @ b.T.astype(int), D))


def test_the_shim_catches_rows_that_share_a_stage_where_the_plan_reuses_memory(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(cuda.stages, "_clash", lambda *arguments: False)
    spec = tiny(layer(), layer())
    library, tokens = GpuLibrary(gpu_export(random_model(spec), tmp_path)), random_tokens(spec, 16)
    assert_same_logits(library, tokens[:2], [1, 1])
    with pytest.raises(AssertionError, match="after 16"):
        assert_same_logits(library, tokens, [16])


def test_a_build_for_an_older_gpu_with_a_launch_for_each_stage_gives_the_same_bits(tmp_path):
    """The export has no GEMM for that GPU, so a long pass goes eight tokens at a time."""
    spec = tiny(layer(), layer())
    flags = "-U__CUDA_ARCH__", "-D__CUDA_ARCH__=750", "-DEL_MOST_STAGES=1"
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path), flags)
    assert_same_logits(library, random_tokens(spec, 30), [27, 3])
    before = library.counts.launches
    library.feed([1])
    assert (library.counts.launches - before, library.counts.mmas) == (1 + 10 * 2, 0)
