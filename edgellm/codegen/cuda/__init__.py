"""The `cuda` folder of an export for a board with a GPU."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from edgellm.codegen.cuda.matmul import TOKEN_TILE, Kernel, Shape, gemm, has_tensor_cores
from edgellm.codegen.cuda.memory import GpuMemory, plan_gpu_memory
from edgellm.codegen.cuda.stages import joining_steps
from edgellm.codegen.render import render
from edgellm.codegen.runtime import runtime_files
from edgellm.errors import InputError, ToolError
from edgellm.files import resources
from edgellm.graph import Graph, ops
from edgellm.graph.constants import group_count, matrix_bytes
from edgellm.graph.formats import FORMATS, WeightFormat
from edgellm.planner.placement import Placement
from edgellm.targets.kernels.kernel_set import PORTABLE

FOLDER = "cuda"
TEMPLATES = resources.TEMPLATES / FOLDER

_SHARED_HEADER = re.compile(r'^#include "runtime/(el_\w+\.h)"', re.MULTILINE)
_FUNCTION = re.compile(r"^(?:EL_\w+ )*static (?:inline )?(?=[^=;(]*\()", re.MULTILINE)
_SHARED_MEMORY_BYTES = 48 << 10  # what a block may declare, on every architecture
_TABLE_BYTES = 3 << 10  # of that, what el_stages_kernel keeps beside a task's room
_WARP = 32
_FEW_ROWS = 16  # EL_FEW_ROWS of el_schedule.cuh


def cuda_files(
    placement: Placement, step_kinds: Sequence[str], values: dict[str, Any]
) -> dict[str, str]:
    """The text of each file, by its path in the export. `values` are those of the C library,
    and `step_kinds` those of its step table, which leaves out the head."""
    graph, request = placement.graph, placement.request
    arch = request.board.cuda_arch
    assert arch
    memory, gemms = plan_gpu_memory(placement), _tvm_gemms(placement, arch)
    joining = [joining_steps(program) for program in (placement.feeding, placement.scoring)]
    names = [name for name, constant in graph.constants.items() if constant.is_matrix]
    recipes = [
        {
            "kind": kind,
            "matrix": names.index(op.weight) if isinstance(op, ops.Embed | ops.Linear) else 0,
            "joins": [int(op.out in steps) for steps in joining],
            "launcher": f"{gemms[op.out].name}_launch" if op.out in gemms else "NULL",
            "step": op.out.replace("*/", ""),
        }
        for op, kind in zip(graph.ops, [*step_kinds, "head"], strict=True)
    ]
    kinds: list[str] = sorted({*step_kinds, "head"})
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
        "formats": _formats(graph, graph.ops),
        "gemm_formats": _formats(graph, graph.body if _most_rows(placement) > _FEW_ROWS else ()),
        "gemms": list(dict.fromkeys(gemms.values())),
        "token_tile": TOKEN_TILE,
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
    return [placement.addresses[name].offset, tiles, groups, constant.format.c_name]


def _formats(graph: Graph, steps: Sequence[ops.Op]) -> list[WeightFormat]:
    used = {graph.constants[op.weight].format for op in steps if isinstance(op, ops.Linear)}
    return [each for each in FORMATS.values() if each in used]


def _most_rows(placement: Placement) -> int:
    return max(placement.plan.chunk, placement.plan.score_rows)


def _tvm_gemms(placement: Placement, arch: str) -> dict[str, Kernel]:
    """By step. Steps of one shape share their kernel."""
    graph, shapes = placement.graph, placement.feeding.shapes
    if has_tensor_cores(arch) or _most_rows(placement) <= _FEW_ROWS:
        return {}
    if not find_spec("tvm"):
        raise ToolError(
            f"The GPU kernels of {placement.request.board.name} need the package apache-tvm, which "
            "this machine lacks. Install it, or export on a machine that has it."
        )
    by_step = {}
    for op in graph.body:
        if isinstance(op, ops.Linear):
            constant = graph.constants[op.weight]
            shape = Shape(
                format=constant.format,
                blocks=op.blocks,
                rows=op.width // op.blocks,
                groups=group_count(constant.shape[1]),
                tile_rows=shapes.kernels.matrices[constant.encoding].layout.rows,
                x_stride=shapes.row(graph.producers[op.x.tensor]).stride,
                out_stride=shapes.row(op).stride,
            )
            by_step[op.out] = gemm(shape, _most_rows(placement), arch)
    return by_step


def _defines(placement: Placement, memory: GpuMemory) -> dict[str, int]:
    graph, matrices = placement.graph, placement.request.kernels.matrices
    threads = _threads(max(op.width for op in graph.body if not isinstance(op, ops.Linear)))
    deltas = (op.key_dim for op in graph.body if isinstance(op, ops.Delta))
    return {
        "BODY_STEPS": len(graph.body),
        **{f"{name.upper()}_TILE_ROWS": each.layout.rows for name, each in matrices.items()},
        "CACHE_FLIP": placement.request.kernels.cache_flip,
        "TOKEN_COUNT": graph.n_tokens,
        "MOST_ROWS": _most_rows(placement),
        "THREADS": threads,
        "MOST_DELTA_DIM": max(deltas, default=1),
        **_attention_sizes(graph, threads // _WARP),
        "GPU_LOGITS_AT": memory.logits_at,
        "GPU_RANKS_AT": memory.ranks_at,
        "GPU_STAGING_AT": memory.staging_at,
        "GPU_STAGING_BYTES": memory.staging_bytes,
        "GPU_CONTROL_AT": memory.control_at,
        "GPU_CONTROL_BYTES": memory.control_bytes,
    }


def _threads(widest: int) -> int:
    """Of a block: 2, 4 or 8 warps, for about four elements each of the widest row."""
    return next((threads for threads in (64, 128) if widest <= 4 * threads), 256)


def _attention_sizes(graph: Graph, most_warps: int) -> dict[str, int]:
    """The sizes of el_head_room in el_attention.cuh."""
    steps = [op for op in graph.ops if isinstance(op, ops.Attention)]
    dim = max((op.dim for op in steps), default=1)
    v_dim = max((op.v_dim for op in steps), default=1)
    fitting = (_SHARED_MEMORY_BYTES - _TABLE_BYTES) // (2 * dim + 8 * v_dim + 512)
    if fitting < 1:
        raise InputError(
            f"Attention heads of {dim:,} and {v_dim:,} dimensions do not fit a GPU's shared "
            "memory. Choose a board without a GPU."
        )
    warps = min(fitting, most_warps)
    return {"MOST_KEY_DIM": dim, "MOST_V_DIM": v_dim, "ATTENTION_WARPS": warps}
