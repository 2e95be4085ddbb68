"""The C library of an export: its header, its step tables and the files that build it."""

import math
import struct
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from edgellm._version import __version__
from edgellm.bundle import blob
from edgellm.codegen import fast
from edgellm.codegen.app_server import app_server_files
from edgellm.codegen.cuda import cuda_files, plan_gpu_memory
from edgellm.codegen.firmware import weights_section
from edgellm.codegen.golden import golden_words
from edgellm.codegen.hot_code import hot_code
from edgellm.codegen.memory_map import MemoryMap, scratch_of
from edgellm.codegen.release import is_updatable, layout_id, point_at_exponent
from edgellm.codegen.render import TEMPLATES, render
from edgellm.codegen.runtime import runtime_files
from edgellm.codegen.speculation import logits_stride, speculation_defines, speculation_settings
from edgellm.codegen.steering import snapshot_defines
from edgellm.codegen.steps import StepTable
from edgellm.errors import InputError
from edgellm.graph.numerics import KEY_BLOCK
from edgellm.graph.ops import Embed, EmbedSum, Op
from edgellm.graph.ops.linear import SHORTLIST_BLOCK
from edgellm.planner.placement import Placement, state_of
from edgellm.planner.programs import JOB_BYTES, REDUCTION, REDUCTION_BYTES, kept_of
from edgellm.planner.shapes import WORD, Shapes
from edgellm.simulator.sampling import RECENT_TOKENS
from edgellm.targets.kernels.layout import Bytes


def library_files(
    name: str, model_id: str, placement: Placement, weights: Bytes, golden: dict[str, Any]
) -> dict[str, str]:
    """The text of each file, by its path in the export."""
    graph, plan, request = placement.graph, placement.plan, placement.request
    has_gpu = request.board.cuda_arch and not graph.is_encoder
    values = {
        "name": name,
        "NAME": name.upper(),
        "board": request.board,
        "cpu": request.board.cpu.name,
        "cflags": request.kernels.cflags,
        "hot_code": hot_code(request.board, plan),
        "addons": request.addons,
        "version": __version__,
        "model_id": model_id,
        "layout_id": layout_id(placement, golden) if is_updatable(placement) else None,
        "weights_id": blob.identity(weights)["id"],
        "weights_size": placement.blob_bytes,
        "context": plan.context,
        "prefix_tokens": len(graph.prefix),
        "endless": graph.endless,
        "causal": graph.causal,
        "encoder": graph.is_encoder,
        "vocab_size": graph.vocab_size,
        "hidden_size": graph.hidden.width,
        "chunk": plan.chunk,
        "score_rows": plan.score_rows,
        "step_count": len(graph.ops),
        "stack_size": plan.stack_bytes,
        "arenas": plan.arenas,
        "gpu_bytes": plan_gpu_memory(placement).size_bytes if has_gpu else 0,
        "steering": placement.snapshots,
        "speculation": speculation_settings(placement),
    }
    sources, headers = _model_source(placement, weights, values)
    runtime = runtime_files(headers, request.kernels)
    files = {
        "include/edgellm.h": (TEMPLATES / "edgellm.h").read_text(encoding="utf-8"),
        f"include/{name}.h": render("model.h", **values),
        **{f"src/runtime/{file}": text for file, text in runtime.items()},
        **sources,  # with the model's own el_config.h
        f"src/{name}_self_test.c": render(
            "sentence_self_test.c" if graph.is_encoder else "self_test.c",
            **values,
            golden=golden,
            golden_words=golden_words(golden),
            token_count=graph.n_tokens,
            sizes=[len(text.encode()) for text in golden.get("sentences", ())],
        ),
        f"src/{name}_weights.c": render("weights.c", **values, section=weights_section(name, plan)),
        **{file: render(file, **values) for file in ("CMakeLists.txt", "Makefile", "README.md")},
    }
    for addon in request.addons:
        files |= addon.files
    return files | app_server_files(placement, values)


def _model_source(
    placement: Placement, weights: Bytes, values: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """The translation unit with any CUDA files, and the runtime headers that it includes."""
    graph, addons = placement.graph, placement.request.addons
    memory = MemoryMap(placement)
    feeding = StepTable(placement, placement.feeding, memory.at(), "el_params")
    tables = {"el_steps": _named_steps(feeding, graph.row_ops)}
    head, scored_rows = feeding.step(graph.logits), None
    if values["layout_id"]:
        point_at_exponent(head.fields, len(graph.ops) - 1)
    features = {"PREFIX"} if graph.prefix else set()
    features |= feeding.features | ({"ENDLESS"} if graph.endless else set())
    if placement.scoring:
        scoring = StepTable(placement, placement.scoring, memory.at(True), "el_score_params")
        tables["el_score_steps"] = _named_steps(scoring, graph.body)
        scored_rows = scoring.view(graph.hidden.view)
        features.add("SCORING")

    kinds = [step["kind"] for step in tables["el_steps"]]
    op_headers = sorted(
        {f"el_{kind}.h" for kind in (*kinds, head.kind)} | {each.header for each in feeding.formats}
    )
    engine = ["lifecycle", "feed", "sample", "logprobs", "inspect"]
    engine_headers = [f"el_{part}.h" for part in (*engine, "score" if scored_rows else "no_score")]
    if graph.is_encoder:  # its add-on has the calls that run it
        engine_headers = ["el_lifecycle.h"]
        features.add("SCORING")
    if values["gpu_bytes"]:
        op_headers.append("el_gpu.h")
        engine_headers.append("el_offload.h")
    op_headers += fast.headers(placement)
    count_type = "uint16_t" if _largest_count(placement) < 2**16 else "uint32_t"
    values = values | {"features": sorted(features), "count_type": count_type}
    dims = {state.shape[1] for state in graph.state if state.kind == "ring"}
    embed = graph.ops[0]
    assert isinstance(embed, Embed | EmbedSum)
    prefix_rows = list(_prefix_rows(placement, memory))
    source = render(
        "model.c",
        **values,
        op_headers=op_headers,
        engine_headers=engine_headers + [PurePosixPath(addon.source).name for addon in addons],
        embeddings={"el_embedding": feeding.tiling(embed.weight)} | feeding.orders,
        tables=tables,
        head=head,
        scored_rows=scored_rows,
        prefix_rows=prefix_rows,
        copied=fast.copied_runs(placement),
    )
    config = render(
        "el_config.h",
        **values,
        sharing=fast.sharing(placement.request.board),
        fast=fast.settings(placement),
        head_dim=min(dims) if len(dims) == 1 else 0,
        cache_flip=placement.request.kernels.cache_flip,
        defines=_defines(placement, memory, weights, values["NAME"])
        | {"EL_PREFIX_COPIES": f"{len(prefix_rows)}u"},
    )
    files = {
        f"src/{values['name']}.c": source,
        f"src/{values['name']}_memory_map.h": render("memory_map.h", **values, memory=memory),
        "src/runtime/el_config.h": config,
    }
    if values["gpu_bytes"]:
        files |= cuda_files(placement, kinds, values)
    return files, op_headers + engine_headers + [addon.source for addon in addons]


def _named_steps(table: StepTable, ops: Iterable[Op]) -> list[dict[str, Any]]:
    steps = []
    for index, op in enumerate(ops):
        step, symbol = table.step(op), table.symbols[op.out]
        if is_updatable(table.placement):
            point_at_exponent(step.fields, index)
        entry = {"op": f"&el_{step.kind}", "params": f"&{symbol}"}
        entry |= {"cost": str(step.cost), "units": str(step.units)} | table.sharing(op, step.kind)
        steps.append(vars(step) | {"name": op.out, "symbol": symbol, "entry": entry})
    return steps


def _largest_count(placement: Placement) -> int:
    graph = placement.graph
    programs = [program for program in (placement.feeding, placement.scoring) if program]
    strides = [p.shapes.row(op).stride for p in programs for op in graph.row_ops]
    if speculation_settings(placement):
        strides.append(logits_stride(graph))
    return max(*strides, graph.mask_size or 0, *(p.shapes.context for p in programs))


def _prefix_rows(placement: Placement, memory: MemoryMap) -> Iterator[dict[str, Any]]:
    """What a reset copies from the prefix. A ring's entries are read in place."""
    at = memory.at()
    for state in placement.graph.state:
        if placement.graph.prefix and state.kind == "fixed":
            words = placement.feeding.state[state.name] // WORD
            yield {"from": at[kept_of(state.name)], "to": at[state.name], "words": str(words)}


def cursor_rewind(shapes: Shapes) -> tuple[int, int]:
    """How far an endless run's cursor can go back without moving any slot, and from where."""
    if not (graph := shapes.graph).endless:
        return 0, 0
    rings = [shapes.cache(state).blocks for state in graph.state if state.kind == "ring"]
    period = KEY_BLOCK * math.lcm(*rings)
    if period > 2**31:
        raise InputError(
            "The model's windows have too many different lengths to be endless at this context. "
            "Use a shorter --context."
        )
    rows = max(state.shape[0] for state in graph.state if state.kind == "fixed")
    return period, period + shapes.context + len(graph.prefix) + rows + 1


def _defines(
    placement: Placement, memory: MemoryMap, weights: Bytes, prefix: str
) -> dict[str, Any]:
    graph, at = placement.graph, memory.at()
    header = struct.unpack("<8I", weights[: blob.HEADER.size].tobytes())
    magic, version, _, crc, *digest = (f"{word:#010x}u" for word in header)
    writers = [index + 1 for index, op in enumerate(graph.ops) if op.state]
    arenas = range(len(placement.plan.arenas))
    rewind, rewind_from = cursor_rewind(placement.feeding.shapes)
    defines = {
        "EL_BLOB_MAGIC": magic,
        "EL_BLOB_VERSION": version,
        "EL_BLOB_CRC32": crc,
        "EL_BLOB_SHA256_WORDS": ", ".join(digest),
        "EL_ARENA_SIZES": ", ".join(f"{prefix}_ARENA_{index}_SIZE" for index in arenas),
        "EL_BODY_STEPS": f"{len(graph.body)}u",
        "EL_ROW_STEPS": f"{len(graph.row_ops)}u",
        "EL_STATEFUL_STEPS": f"{max(writers, default=0)}u",
        "EL_TOKEN_COUNT": f"{graph.n_tokens}u",
        "EL_STOP_TOKENS": " ".join(f"{token}u," for token in graph.stop_tokens),
        "EL_PREFIX_RECENT": " ".join(f"{token}u," for token in graph.prefix[::-1][:RECENT_TOKENS]),
        "EL_CAUSAL": graph.causal,
        "EL_PREFIX_OPENS_CHAT": graph.prefix_opens_chat,
        "EL_REWIND": f"{rewind}u",
        "EL_REWIND_FROM": f"{rewind_from}u",
        # For use outside a job, where no copy in RAM can be reached.
        "EL_EXP2_IN_WEIGHTS": f"{placement.addresses['table.exp2'].offset}u",
        "EL_JOB_BYTES": JOB_BYTES,
        "EL_REDUCTION_BYTES": REDUCTION_BYTES,
        "EL_REDUCTION_AT": at[REDUCTION],
        "EL_LAST_HIDDEN_AT": at[graph.hidden.out],
    }
    if is_updatable(placement):
        del defines["EL_BLOB_CRC32"], defines["EL_BLOB_SHA256_WORDS"]
        defines["EL_LAYOUT_ID"] = f"{prefix}_LAYOUT_ID"
    if graph.has_shortlist:
        defines["EL_SHORTLIST_BLOCK"] = f"{SHORTLIST_BLOCK}u"
    if graph.is_encoder:
        tags = graph.tags or graph.hidden  # with no tags, nothing reads these
        defines["EL_TAGS_AT"] = at[tags.out]
        defines["EL_TAGS_STRIDE"] = f"{placement.feeding.shapes.row(tags).stride}u"
    for addon in placement.request.addons:
        stem = f"EL_{addon.name.upper()}"
        defines |= {
            f"{stem}_AT": at[addon.name],
            f"{stem}_STATE_AT": at.get(state_of(addon), "EL_NOWHERE"),
            f"{stem}_STATE_BYTES": f"{addon.state_size(placement.plan.context)}u",
            f"{stem}_SCRATCH_AT": at.get(scratch_of(addon.name), "EL_NOWHERE"),
            f"{stem}_SCRATCH_BYTES": f"{addon.scratch_bytes}u",
            **addon.defines,
        }
    return defines | snapshot_defines(placement, at, prefix) | speculation_defines(placement, at)
