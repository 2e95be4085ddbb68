"""The C library of an export: its header, its step tables and the files that build it."""

import math
import struct
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from edgellm.bundle import blob
from edgellm.codegen.cuda import cuda_files, plan_gpu_memory
from edgellm.codegen.render import TEMPLATES, render
from edgellm.codegen.runtime import runtime_files
from edgellm.codegen.steps import StepTable
from edgellm.errors import InputError
from edgellm.graph.numerics import KEY_BLOCK
from edgellm.graph.ops import Embed, ShortConv, Store
from edgellm.planner.placement import Address, Placement, state_of
from edgellm.planner.programs import JOB_BYTES, REDUCTION, REDUCTION_BYTES, kept_of
from edgellm.planner.shapes import WORD
from edgellm.simulator.sampling import RECENT_TOKENS
from edgellm.targets.kernels.layout import Bytes


def library_files(name: str, model_id: str, placement: Placement, weights: Bytes) -> dict[str, str]:
    """The text of each file, by its path in the export."""
    graph, plan, request = placement.graph, placement.plan, placement.request
    values = {
        "name": name,
        "NAME": name.upper(),
        "board": request.board,
        "cpu": request.board.cpu.name,
        "cflags": request.kernels.cflags,
        "addons": request.addons,
        "model_id": model_id,
        "weights_id": blob.identity(weights)["id"],
        "weights_size": placement.blob_bytes,
        "context": plan.context,
        "prefix_tokens": len(graph.prefix),
        "endless": graph.endless,
        "vocab_size": graph.vocab_size,
        "hidden_size": graph.hidden.width,
        "chunk": plan.chunk,
        "score_rows": plan.score_rows,
        "step_count": len(graph.ops),
        "stack_size": plan.stack_bytes,
        "arenas": plan.arenas,
        "gpu_bytes": plan_gpu_memory(placement).size_bytes if request.board.cuda_arch else 0,
    }
    sources, headers = _model_source(placement, weights, values)
    files = {
        "include/edgellm.h": (TEMPLATES / "edgellm.h").read_text(encoding="utf-8"),
        f"include/{name}.h": render("model.h", **values),
        **sources,
        f"src/{name}_weights.c": render("weights.c", **values),
        **{file: render(file, **values) for file in ("CMakeLists.txt", "Makefile", "README.md")},
    }
    for file, text in runtime_files(headers, request.kernels).items():
        files[f"src/runtime/{file}"] = text
    for addon in request.addons:
        files |= addon.files
    return files


def _model_source(
    placement: Placement, weights: Bytes, values: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """The translation unit with any CUDA files, and the runtime headers that it includes."""
    graph, addons = placement.graph, placement.request.addons
    feeding = StepTable(placement, placement.feeding, "el_params")
    tables = {"el_steps": (feeding, [feeding.step(op) for op in graph.ops[:-1]])}
    head, scored_rows = feeding.step(graph.ops[-1]), None
    features = {"PREFIX"} if graph.prefix else set()
    features |= feeding.features | ({"ENDLESS"} if graph.endless else set())
    if placement.scoring:
        scoring = StepTable(placement, placement.scoring, "el_score_params")
        tables["el_score_steps"] = scoring, [scoring.step(op) for op in graph.body]
        scored_rows = scoring.view(graph.hidden.view)
        features.add("SCORING")

    steps = [step for _, own in tables.values() for step in own]
    kinds = (
        {step.kind for step in steps} | {"head"} | {f.lower() for f in features & {"INT4", "INT8"}}
    )
    op_headers = [f"el_{kind}.h" for kind in sorted(kinds)]
    engine = ["lifecycle", "feed", "sample", "logprobs", "inspect"]
    engine_headers = [f"el_{part}.h" for part in (*engine, "score" if scored_rows else "no_score")]
    if values["gpu_bytes"]:
        op_headers.append("el_gpu.h")
        engine_headers.append("el_offload.h")
    count_type = "uint16_t" if _largest_count(placement) < 2**16 else "uint32_t"
    values = values | {"features": sorted(features), "count_type": count_type}
    dims = {op.dim for op in graph.ops if isinstance(op, Store)}
    embed = graph.ops[0]
    assert isinstance(embed, Embed)
    source = render(
        "model.c",
        **values,
        head_dim=min(dims) if len(dims) == 1 else 0,
        cache_flip=placement.request.kernels.cache_flip,
        op_headers=op_headers,
        engine_headers=engine_headers + [PurePosixPath(addon.source).name for addon in addons],
        embedding=feeding.tiling(embed.weight),
        step_names=[op.out.replace("*/", "") for op in graph.ops],
        tables=tables,
        head=head,
        scored_rows=scored_rows,
        prefix_rows=list(_prefix_rows(placement)),
        defines=_defines(placement, feeding, weights),
    )
    files = {f"src/{values['name']}.c": source}
    if values["gpu_bytes"]:
        files |= cuda_files(placement, [step.kind for step in steps[: len(graph.ops) - 1]], values)
    return files, op_headers + engine_headers + [addon.source for addon in addons]


def _largest_count(placement: Placement) -> int:
    graph = placement.graph
    programs = [program for program in (placement.feeding, placement.scoring) if program]
    strides = [p.shapes.row(op).stride for p in programs for op in graph.ops[:-1]]
    return max(*strides, graph.mask_size or 0, *(p.shapes.context for p in programs))


def _prefix_rows(placement: Placement) -> Iterator[list[Any]]:
    """What a reset copies from the prefix: the state that is not a cache."""
    caches = {op.out for op in placement.graph.ops if isinstance(op, Store)}
    for name, size in placement.feeding.state.items():
        if placement.graph.prefix and name not in caches:
            yield [placement.addresses[kept_of(name)], placement.addresses[name], size // WORD]


def _rewind(placement: Placement) -> tuple[int, int]:
    """How far an endless run's cursor can go back without moving any slot, and from where."""
    graph, shapes = placement.graph, placement.feeding.shapes
    if not graph.endless:
        return 0, 0
    rings = [shapes.cache(op).blocks for op in graph.ops if isinstance(op, Store)]
    period = KEY_BLOCK * math.lcm(*rings)
    if period > 2**31:
        raise InputError(
            "The model's windows have too many different lengths to be endless at this context. "
            "Use a shorter --context."
        )
    taps = max((op.taps for op in graph.ops if isinstance(op, ShortConv)), default=0)
    return period, period + shapes.context + len(graph.prefix) + taps


def _defines(placement: Placement, table: StepTable, weights: Bytes) -> dict[str, Any]:
    graph = placement.graph
    header = struct.unpack("<8I", weights[: blob.HEADER.size].tobytes())
    writers = [index + 1 for index, op in enumerate(graph.ops) if op.writes_state]
    rewind, rewind_from = _rewind(placement)
    defines = {
        "EL_BLOB_HEADER": ", ".join(f"{word:#010x}u" for word in header),
        "EL_ARENA_SIZES": ", ".join(f"{arena.size_bytes}u" for arena in placement.plan.arenas),
        "EL_BODY_STEPS": f"{len(graph.body)}u",
        "EL_STATEFUL_STEPS": f"{max(writers, default=0)}u",
        "EL_TOKEN_COUNT": f"{graph.n_tokens}u",
        "EL_STOP_TOKENS": " ".join(f"{token}u," for token in graph.stop_tokens),
        "EL_PREFIX_RECENT": " ".join(f"{token}u," for token in graph.prefix[::-1][:RECENT_TOKENS]),
        "EL_CAUSAL": graph.causal,
        "EL_PREFIX_OPENS_CHAT": graph.prefix_opens_chat,
        "EL_REWIND": f"{rewind}u",
        "EL_REWIND_FROM": f"{rewind_from}u",
        "EL_JOB_BYTES": JOB_BYTES,
        "EL_REDUCTION_BYTES": REDUCTION_BYTES,
        "EL_REDUCTION_AT": table.at[REDUCTION],
        "EL_LAST_HIDDEN_AT": table.at[graph.hidden.out],
    }
    for addon in placement.request.addons:
        prefix = f"EL_{addon.name.upper()}"
        defines |= {
            f"{prefix}_AT": table.at[addon.name],
            f"{prefix}_STATE_AT": table.at.get(state_of(addon), "EL_NOWHERE"),
            f"{prefix}_STATE_BYTES": f"{addon.state_size(placement.plan.context)}u",
            f"{prefix}_SCRATCH_AT": Address(0, JOB_BYTES),
            f"{prefix}_SCRATCH_BYTES": f"{addon.scratch_bytes}u",
            **addon.defines,
        }
    return defines
