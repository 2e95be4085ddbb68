"""The `cuda` folder of an export for a board with a GPU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from edgellm.codegen.cuda.matmul import WARP, Kernel, Shape, gemm, gemv
from edgellm.codegen.cuda.memory import GpuMemory, plan_gpu_memory
from edgellm.codegen.render import render
from edgellm.codegen.runtime import runtime_files
from edgellm.errors import InputError, ToolError
from edgellm.files import resources
from edgellm.graph import Graph, ops
from edgellm.graph.constants import group_count, matrix_bytes
from edgellm.graph.formats import FORMATS
from edgellm.graph.numerics import KEY_BLOCK, round_up
from edgellm.planner.placement import Placement
from edgellm.targets.kernels.kernel_set import PORTABLE

FOLDER = "cuda"
TEMPLATES = resources.TEMPLATES / FOLDER

_SHARED_HEADER = re.compile(r'^#include "runtime/(el_\w+\.h)"', re.MULTILINE)
_FUNCTION = re.compile(r"^static (?:inline )?(?=[^=;(]*\()", re.MULTILINE)
_SHARED_MEMORY_BYTES = 48 << 10  # what a block may declare, on every architecture


@dataclass(frozen=True)
class _Matmul:
    launcher: str
    shape: Shape
    gemv: Kernel
    gemm: Kernel | None  # None: it never has more than one token


def cuda_files(
    placement: Placement, step_kinds: Sequence[str], values: dict[str, Any]
) -> dict[str, str]:
    """The text of each file, by its path in the export. `values` are those of the C library,
    and `step_kinds` those of its step table, which leaves out the head."""
    graph, request = placement.graph, placement.request
    arch = request.board.cuda_arch
    assert arch
    if not find_spec("tvm"):
        raise ToolError(
            f"The GPU kernels of {request.board.name} need the package apache-tvm, which this "
            "machine lacks. Install it, or export on a machine that has it."
        )
    memory, matmuls = plan_gpu_memory(placement), _matmuls(placement, arch)
    names = [name for name, constant in graph.constants.items() if constant.is_matrix]
    recipes = [
        {
            "kind": kind,
            "matrix": names.index(op.weight) if isinstance(op, ops.Embed | ops.Linear) else 0,
            "launcher": matmuls[op.out].launcher if op.out in matmuls else "NULL",
            "step": op.out.replace("*/", ""),
        }
        for op, kind in zip(graph.ops, [*step_kinds, "linear"], strict=True)
    ]
    kinds: list[str] = sorted({*step_kinds, "linear"})
    values = values | {
        "arch": arch,
        "kinds": kinds,
        "defines": _defines(placement, memory),
        "memory": memory,
        "layouts": [request.kernels.matrices[each.name].layout for each in FORMATS.values()],
        "matrices": [_planes(placement, name) for name in names],
        "recipes": recipes,
        "causal": graph.causal,
        "matrix_bytes": sum(
            matrix_bytes(graph.constants[op.weight])
            for op in graph.ops
            if isinstance(op, ops.Linear)
        ),
        "matmuls": list(dict.fromkeys(matmuls.values())),
    }
    files = {path.name: path.read_text("utf-8") for path in sorted(TEMPLATES.glob("*.cuh"))}
    files |= _shared_headers(list(files.values()))
    files[f"{values['name']}_gpu.cu"] = render(f"{FOLDER}/model.cu", **values)
    for file in ("matmul.cuh", "check.cu", "Makefile"):
        files[file] = render(f"{FOLDER}/{file}", **values)
    return {f"{FOLDER}/{file}": text for file, text in files.items()}


def _shared_headers(sources: Sequence[str]) -> dict[str, str]:
    """The portable C, for its structs and its arithmetic, with every function callable on a GPU."""
    roots = [name for text in sources for name in _SHARED_HEADER.findall(text)]
    headers = runtime_files(roots, PORTABLE)
    return {
        f"runtime/{name}": _FUNCTION.sub("static __host__ __device__ inline ", text)
        for name, text in headers.items()
    }


def _planes(placement: Placement, name: str) -> list[int | str]:
    """An el_planes."""
    constant = placement.graph.constants[name]
    layout = placement.request.kernels.matrices[constant.encoding].layout
    tiles, groups = constant.blocks * layout.tiles(constant), group_count(constant.shape[1])
    return [
        placement.addresses[name].offset,
        tiles,
        layout.rows,
        groups,
        constant.format.c_name,
    ]


def _matmuls(placement: Placement, arch: str) -> dict[str, _Matmul]:
    """By step. Steps of one shape share their kernels."""
    graph, plan, shapes = placement.graph, placement.plan, placement.feeding.shapes
    most_tokens = max(plan.chunk, plan.score_rows)
    by_shape: dict[Shape, _Matmul] = {}
    by_step = {}
    for op in graph.ops:
        if not isinstance(op, ops.Linear):
            continue
        constant, is_head = graph.constants[op.weight], op is graph.logits
        shape = Shape(
            format=constant.format,
            blocks=op.blocks,
            rows=op.width // op.blocks,
            groups=group_count(constant.shape[1]),
            tile_rows=shapes.kernels.matrices[constant.encoding].layout.rows,
            x_stride=shapes.row(graph.producers[op.x.tensor]).stride,
            out_stride=shapes.row(op).stride,
        )
        if shape not in by_shape:
            many = None if is_head or most_tokens == 1 else gemm(shape, most_tokens, arch)
            by_shape[shape] = _Matmul(f"el_matmul_{len(by_shape)}", shape, gemv(shape, arch), many)
        by_step[op.out] = by_shape[shape]
    return by_step


def _defines(placement: Placement, memory: GpuMemory) -> dict[str, int]:
    graph, plan = placement.graph, placement.plan
    widest = max(op.width for op in graph.body if not isinstance(op, ops.Linear))
    return {
        "BODY_STEPS": len(graph.body),
        "CACHE_FLIP": placement.request.kernels.cache_flip,
        "TOKEN_COUNT": graph.n_tokens,
        "MOST_ROWS": max(plan.chunk, plan.score_rows),
        "ROW_THREADS": _threads(widest, 512),
        "STATS_THREADS": _threads(graph.n_tokens, 256),
        **_attention_sizes(graph, max(plan.context, plan.score_rows)),
        "GPU_LOGITS_AT": memory.logits_at,
        "GPU_RANKS_AT": memory.ranks_at,
        "GPU_STAGING_AT": memory.staging_at,
        "GPU_STAGING_BYTES": memory.staging_bytes,
        "GPU_CONTROL_AT": memory.control_at,
        "GPU_CONTROL_BYTES": memory.control_bytes,
    }


def _threads(count: int, most: int) -> int:
    """Whole warps, at least two, for about four elements each."""
    return min(max(round_up(count // 4, WARP), 2 * WARP), most)


def _attention_sizes(graph: Graph, most_keys: int) -> dict[str, int]:
    """The sizes of el_head_room in el_attention.cuh."""
    steps = [op for op in graph.ops if isinstance(op, ops.Attention)]
    dim = max((op.dim for op in steps), default=1)
    v_dim = max((op.v_dim for op in steps), default=1)
    fitting = (_SHARED_MEMORY_BYTES - 8 * dim - 4 * v_dim - 512) // (4 * v_dim + 544)
    if fitting < 1:
        raise InputError(
            f"Attention heads of {dim:,} and {v_dim:,} dimensions do not fit a GPU's shared "
            "memory. Choose a board without a GPU."
        )
    warps = min(fitting, 8, -(-most_keys // (2 * KEY_BLOCK)))
    return {"MOST_KEY_DIM": dim, "MOST_V_DIM": v_dim, "ATTENTION_WARPS": warps}
