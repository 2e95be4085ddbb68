"""The simulator's integer matmuls: compiled by TVM, or through numpy with the same bits."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph.constants import Matrix
from edgellm.graph.numerics import GROUP, Ints

# From a matrix, some of its rows and activations [tokens, columns] to sums [tokens, rows].
Engine = Callable[[Matrix, slice, Ints], Ints]

_TILE = 4  # the compiled kernel takes this many rows at once, and one token or this many
_NUMPY_WEIGHTS = 1 << 18  # how many weights numpy widens at a time
_SMALL_WEIGHTS = 1 << 17  # up to here, TVM would not win back the seconds that it takes to start


def choose_engine() -> Engine:
    """TVM for large matrices where it is installed, unless EDGELLM_ENGINE says otherwise."""
    available: dict[str, Engine] = {"tvm": tvm_matmul} if find_spec("tvm") else {}
    available["numpy"] = numpy_matmul
    if not (name := os.environ.get("EDGELLM_ENGINE")):
        return matmul_by_size if "tvm" in available else numpy_matmul
    if name not in available:
        raise InputError(
            f"EDGELLM_ENGINE is {name!r}, but this machine has {' and '.join(available)}. Unset it."
        )
    return available[name]


def matmul_by_size(matrix: Matrix, rows: slice, activations: Ints) -> Ints:
    engine = numpy_matmul if matrix.values.size <= _SMALL_WEIGHTS else tvm_matmul
    return engine(matrix, rows, activations)


def numpy_matmul(matrix: Matrix, rows: slice, activations: Ints) -> Ints:
    """Every sum fits 32 bits, so float64 is exact in any order."""
    x = activations.astype(np.float64)
    step = max(_NUMPY_WEIGHTS // x.shape[1], 1)
    sums = [
        x @ matrix.integers(slice(first, min(first + step, rows.stop))).astype(np.float64).T
        for first in range(rows.start, rows.stop, step)
    ]
    return np.concatenate(sums, axis=1).astype(np.int64)


def tvm_matmul(matrix: Matrix, rows: slice, activations: Ints) -> Ints:
    values = matrix.values[rows]
    (n_tokens, columns), n_rows = activations.shape, len(values)
    if matrix.sub_scales is None:
        sub_scales = np.ones((n_rows, columns // GROUP), np.int8)
    else:
        sub_scales = matrix.sub_scales[rows]
    tile = 1 if n_tokens == 1 else _TILE
    x = np.zeros((-(-n_tokens // tile), tile, columns), np.int16)
    x.reshape(-1, columns)[:n_tokens] = activations
    sums = np.empty((len(x), tile, -(-n_rows // _TILE), _TILE), np.int32)
    _kernel(tile)(_dense(values), _dense(sub_scales), x, sums)
    return sums.reshape(len(x) * tile, -1)[:n_tokens, :n_rows].astype(np.int64)


def _dense(array: NDArray[np.int8]) -> NDArray[np.int8]:
    """DLPack passes only contiguous arrays that can be written."""
    return np.require(array, np.int8, ["C", "W"])


def import_tvm() -> Any:
    """TVM imports torch if it can, only to exchange tensors with it. That costs seconds."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        return import_module("tvm")
    finally:
        if hidden:
            del sys.modules["torch"]


# One kernel serves every shape. It widens four rows at a time, so the weights stay in bytes.
# Adding neighbouring products is the pattern that LLVM turns into one multiply-add instruction.
_KERNEL = """
@T.prim_func(s_tir=True)
def main(
    values: T.Buffer(("rows", "columns"), "int8"),
    sub_scales: T.Buffer((rows, "groups"), "int8"),
    x: T.Buffer(("token_tiles", TOKENS, columns), "int16"),
    sums: T.Buffer((token_tiles, TOKENS, "row_tiles", ROWS), "int32"),
):
    rows, columns, groups = T.int32(), T.int32(), T.int32()
    token_tiles, row_tiles = T.int32(), T.int32()
    T.func_attr({"tirx.noalias": True})
    weights = T.alloc_buffer((ROWS, columns), "int16")
    lanes = T.alloc_buffer((TOKENS, ROWS), "int32x16", scope="local")
    for r in range(row_tiles):
        for j, g in T.grid(ROWS, groups):
            row = T.min(r * ROWS + j, rows - 1)
            weights[j, T.Ramp(g * 32, 1, 32)] = T.Cast(
                "int16x32", values[row, T.Ramp(g * 32, 1, 32)]
            ) * T.Broadcast(T.Cast("int16", sub_scales[row, g]), 32)
        for t in range(token_tiles):
            for n in T.unroll(TOKENS * ROWS):
                lanes[n // ROWS, n % ROWS] = T.Broadcast(0, 16)
            for g in range(groups):
                for n in T.unroll(TOKENS * ROWS):
                    a = T.Cast("int32x32", x[t, n // ROWS, T.Ramp(g * 32, 1, 32)])
                    products = a * T.Cast("int32x32", weights[n % ROWS, T.Ramp(g * 32, 1, 32)])
                    pairs = T.Shuffle([products], EVEN) + T.Shuffle([products], ODD)
                    lanes[n // ROWS, n % ROWS] += pairs
            for n in T.unroll(TOKENS * ROWS):
                sums[t, n // ROWS, r, n % ROWS] = T.call_llvm_pure_intrin(
                    "int32", "llvm.vector.reduce.add", lanes[n // ROWS, n % ROWS]
                )
"""


@cache
def _kernel(token_tile: int) -> Any:
    tvm = import_tvm()
    names = {
        "T": import_module("tvm.script").tirx,
        "TOKENS": token_tile,
        "ROWS": _TILE,
        "EVEN": list(range(0, GROUP, 2)),
        "ODD": list(range(1, GROUP, 2)),
    }
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    return tvm.tirx.build(tvm.script.from_source(_KERNEL, names), target=target).main
