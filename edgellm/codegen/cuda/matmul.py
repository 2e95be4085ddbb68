"""The prefill kernel of a GPU without tensor cores, which TVM schedules for each shape.

templates/cuda/el_weights.cuh describes the layout that it reads, and el_dot.cuh has the dot
product of one group.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from edgellm.graph.formats import INT5, WeightFormat
from edgellm.graph.numerics import round_up
from edgellm.simulator.matrix_engine import import_tvm

_VECTOR_WORDS = 4  # threads load 16 bytes at a time
_TOKENS_PER_THREAD = 4
_STAGED_GROUPS = 6
_TOKEN_THREADS = 8

_BARRIER = "__syncthreads();"

# The GEMM reads whole tiles of this many tokens, and discards the sums of those it was not given.
TOKEN_TILE = _TOKEN_THREADS * _TOKENS_PER_THREAD


@dataclass(frozen=True)
class Shape:
    """All that a kernel is specialised for."""

    format: WeightFormat
    blocks: int
    rows: int  # of one block
    groups: int
    tile_rows: int
    x_stride: int  # words from one token to the next
    out_stride: int

    @property
    def tiles(self) -> int:
        return -(-self.rows // self.tile_rows)


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    parameters: tuple[str, ...]
    threads: tuple[int, int]
    grid: tuple[int, int]  # x for the tiles and z for the matrix's blocks; y is for the tokens


_MATMUL = """
@T.prim_func(s_tir=True)
def main(
    weights: T.Buffer((BLOCKS, TILES, GROUPS, VECTORS, TILE_ROWS), "int32x4"),
    fifths: T.Buffer((BLOCKS, TILES, GROUPS, TILE_ROWS), "int32"),
    sub_scales: T.Buffer((BLOCKS, TILES, GROUPS, TILE_ROWS), "int8"),
    row_scales: T.Buffer((BLOCKS, TILES, TILE_ROWS), "int16"),
    values: T.Buffer((TOKENS, X_VECTORS), "int32x4"),
    multipliers: T.Buffer((TOKENS, X_STRIDE), "int32"),
    out: T.Buffer((TOKENS, OUT_STRIDE), "int32"),
    n_tokens: T.int32,
):
    T.func_attr({"tirx.noalias": True, "global_symbol": NAME})
    sums = T.sblock_alloc_buffer((BLOCKS, TOKENS, TILES, TILE_ROWS), "int32", scope="local")
    for block, token, tile, row, group in T.grid(BLOCKS, TOKENS, TILES, TILE_ROWS, GROUPS):
        with T.sblock("sum"):
            b, t, i, r, g = T.axis.remap("SSSSR", [block, token, tile, row, group])
            with T.init():
                sums[b, t, i, r] = 0
            sums[b, t, i, r] = sums[b, t, i, r] + TERM * multipliers[t, b * GROUPS + g]
    for block, token, tile, row in T.grid(BLOCKS, TOKENS, TILES, TILE_ROWS):
        with T.sblock("scale"):
            b, t, i, r = T.axis.remap("SSSS", [block, token, tile, row])
            if t < n_tokens and i * TILE_ROWS + r < ROWS:
                out[t, b * ROWS + i * TILE_ROWS + r] = T.call_pure_extern(
                    "int32", "el_mul_q16", sums[b, t, i, r], T.Cast("int32", row_scales[b, i, r])
                )
"""
_VALUES = "values[t, (b * GROUPS + g) * 2], values[t, (b * GROUPS + g) * 2 + 1]"


@cache
def gemm(shape: Shape, most_tokens: int, arch: str) -> Kernel:
    """A block of threads stages a few groups of both operands in shared memory, and each thread
    keeps the sums of some rows and tokens in registers."""
    name = _name(shape)
    # Without dp4a the bytes of each operand are spread over four times as many registers.
    tiles_per_thread = _divisor(shape.tiles, 4 if has_dp4a(arch) else 2)
    threads = shape.tile_rows, _TOKEN_THREADS
    schedule = _schedule(name, shape, round_up(most_tokens, TOKEN_TILE))
    total = schedule.get_sblock("sum")
    block, token, tile, row, group = schedule.get_loops(total)
    tokens, token_thread, token = schedule.split(token, [None, _TOKEN_THREADS, _TOKENS_PER_THREAD])
    tiles, tile = schedule.split(tile, [None, tiles_per_thread])
    stages = shape.groups // _divisor(shape.groups, _STAGED_GROUPS)
    stage, group = schedule.split(group, [stages, None])
    schedule.reorder(tokens, tiles, token_thread, row, stage, group, token, tile)
    schedule.reverse_compute_at(schedule.get_sblock("scale"), row, preserve_unit_loops=True)
    schedule.bind(block, "blockIdx.z")
    schedule.bind(tokens, "blockIdx.y")
    schedule.bind(tiles, "blockIdx.x")
    schedule.bind(token_thread, "threadIdx.y")
    schedule.bind(row, "threadIdx.x")
    for index, operand in enumerate(schedule.get(total).reads):
        copy = schedule.cache_read(total, index, "shared")
        schedule.compute_at(copy, stage, preserve_unit_loops=True)
        _spread(schedule, schedule.fuse(*schedule.get_loops(copy)[-len(operand.region) :]), threads)
    schedule.unroll(token)
    schedule.unroll(tile)
    schedule.decompose_reduction(total, stage)
    kernel = _emit(schedule, name, arch, threads, (shape.tiles // tiles_per_thread, shape.blocks))
    return replace(kernel, source=_fence_stages(kernel.source)) if stages > 1 else kernel


def _fence_stages(source: str) -> str:
    """Puts a barrier at the top of each stage, and keeps TVM's between its copies and its sums.

    TVM takes an index without threadIdx.y for one thread's own. So it may let a copy overwrite
    what other threads still read from the stage before.
    """
    source = re.sub(rf" *{re.escape(_BARRIER)}\n", "", source, count=source.count(_BARRIER) - 1)
    source, count = re.subn(r"( *)for \(int group_0 = .*\n", rf"\g<0>\1  {_BARRIER}\n", source)
    assert count == 1 and source.count(_BARRIER) == 2, source
    return source


def has_dp4a(arch: str) -> bool:
    return int(arch.removeprefix("sm_")) >= 61


def has_tensor_cores(arch: str) -> bool:
    """Those with the int8 instruction of el_instructions.cuh."""
    return int(arch.removeprefix("sm_")) >= 80


def _divisor(count: int, most: int) -> int:
    """Tiles that divide their axis leave the inner loop without a single bounds check."""
    return next(size for size in range(most, 0, -1) if count % size == 0)


def _spread(schedule: Any, loop: Any, threads: tuple[int, int]) -> None:
    _, y, x = schedule.split(loop, [None, threads[1], threads[0]])
    schedule.bind(y, "threadIdx.y")
    schedule.bind(x, "threadIdx.x")


def _vectors(format: WeightFormat) -> int:
    return format.value_bytes // (4 * _VECTOR_WORDS)


def _term(format: WeightFormat) -> str:
    """What a group adds to a sum, through the format's function in el_dot.cuh."""
    weights = ", ".join(f"weights[b, i, g, {vector}, r]" for vector in range(_vectors(format)))
    weights += ", fifths[b, i, g, r]" * (format is INT5)
    dot = f'T.call_pure_extern("int32", "el_dot_{format.name}", {weights}, {_VALUES})'
    return dot + ' * T.Cast("int32", sub_scales[b, i, g, r])' * format.has_sub_scales


def _name(shape: Shape) -> str:
    size = f"{shape.blocks}x{shape.rows}x{shape.groups}"
    return f"el_gemm_{shape.format.name}_{size}_{shape.x_stride}_{shape.out_stride}"


def _schedule(name: str, shape: Shape, tokens: int) -> Any:
    tvm = import_tvm()
    source = _MATMUL.replace("TERM", _term(shape.format))
    names = {
        "T": import_module("tvm.script").tirx,
        "NAME": name,
        "TOKENS": tokens,
        "BLOCKS": shape.blocks,
        "ROWS": shape.rows,
        "TILES": shape.tiles,
        "TILE_ROWS": shape.tile_rows,
        "GROUPS": shape.groups,
        "VECTORS": _vectors(shape.format),
        "X_STRIDE": shape.x_stride,
        "X_VECTORS": shape.x_stride // _VECTOR_WORDS,
        "OUT_STRIDE": shape.out_stride,
    }
    return tvm.s_tir.Schedule(tvm.script.from_source(source, names))


def _emit(
    schedule: Any, name: str, arch: str, threads: tuple[int, int], grid: tuple[int, int]
) -> Kernel:
    tvm = import_tvm()
    target = tvm.target.Target({"kind": "cuda", "arch": arch}, host="c")
    text = tvm.tirx.build(schedule.mod, target=target).imports[0].inspect_source()
    # Only the definition is kept. It becomes private, so that two models link into one program.
    source = text[text.rindex('extern "C" __global__') :].strip()
    source = source.replace('extern "C"', "static").replace(f"{name}_kernel", name)
    source = source.replace("__shared__ alignas(64)", "__shared__ __align__(16)")  # for CUDA 10
    source = source.replace("alignas(64) ", "")
    signature = source[source.index(name) : source.index("{")]
    parameters = tuple(re.findall(r"(\w+?)(?:_ptr)?[,)]", signature))
    return Kernel(name, source, parameters, threads, grid)
