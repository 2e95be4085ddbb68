"""Fits a graph to a board, from shapes alone."""

import bisect
from collections.abc import Sequence
from dataclasses import replace

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.graph import Graph
from edgellm.graph.endless import make_endless, pinned_tokens
from edgellm.graph.formats import DEFAULT
from edgellm.planner import speed
from edgellm.planner.addons import Addon
from edgellm.planner.bounds import hot_code_bytes
from edgellm.planner.placement import ADDRESS_SPACE, Placement, Request, place_all
from edgellm.targets.boards import Board
from edgellm.targets.kernels import kernels_for

MAX_CONTEXT = 131072  # keeps a softmax's denominator within 32 bits
MAX_WORDS = 1024  # keeps a sentence's offsets within 16 bits, and its tags' scores within 32
DEFAULT_CONTEXT = 2048


def first_chunk(board: Board) -> int:
    """Beyond this many tokens at once, prefill gains little."""
    return 128 if board.cpu.hosted else 8


def plan_memory(
    graph: Graph, board: Board, options: Options, addons: Sequence[Addon] = ()
) -> Placement:
    """Raises DoesNotFitError, with the plan in its details, if the graph does not fit."""
    least = (pinned_tokens(graph) if options.endless else len(graph.prefix)) + 1
    most = min(graph.longest or MAX_CONTEXT, MAX_WORDS if graph.is_encoder else MAX_CONTEXT)
    _check(graph, options, least, most)
    usual = max(min(graph.max_context, DEFAULT_CONTEXT, most), least)
    request = Request(
        board,
        kernels_for(board.cpu, options.portable),
        tuple(addons),
        options.score_rows or (0 if graph.causal or graph.is_encoder else options.context or usual),
        options.reserve_ram_bytes,
        options.reserve_flash_bytes,
    )

    def attempt(context: int, chunk: int) -> Placement:
        arranged = make_endless(graph, context) if options.endless else graph
        return place_all(
            arranged, request, context, context if graph.is_encoder else min(chunk, context)
        )

    def overflows(context: int) -> bool:
        return not attempt(context, options.chunk or 1).plan.fits

    fitting = bisect.bisect_left(range(least, most + 1), True, key=overflows)
    max_context = least + fitting - 1 if fitting else 0
    context = options.context or min(usual, max_context or usual)
    chunk = options.chunk or first_chunk(board)
    while not (placement := attempt(context, chunk)).plan.fits and chunk > (options.chunk or 1):
        chunk //= 2
    if board.hot_code_in_ram:  # only where it takes nothing from the context or the chunk
        hot = replace(request, hot_code_bytes=hot_code_bytes(graph, request.kernels))
        faster = place_all(placement.graph, hot, context, placement.plan.chunk)
        placement = faster if faster.plan.fits else placement
    instructions = speed.instructions_per_token(placement.graph, request.kernels.name, context)
    plan = replace(
        placement.plan,
        max_context=max_context,
        estimated_instructions_per_token=instructions,
        estimated_tokens_per_s=speed.tokens_per_s(instructions, board),
    )
    placement = replace(placement, plan=plan)
    if not placement.plan.fits:
        raise DoesNotFitError(_explain(placement), **placement.plan.to_json())
    if max(placement.blob_bytes, *(a.size_bytes for a in placement.plan.arenas)) > ADDRESS_SPACE:
        raise DoesNotFitError(
            "The weights and each buffer must stay under 4 GiB. Use int4, a smaller model, or a "
            "smaller --context or --score-rows.",
            **placement.plan.to_json() | {"fits": False},
        )
    return placement


def _check(graph: Graph, options: Options, least: int, most: int) -> None:
    reason = f" (the size of the model's {graph.limiter})" if most == graph.longest else ""
    held = f", since {least - 1:,} are the prefix or pinned" if least > 1 else ""
    if least > most or (options.context is not None and not least <= options.context <= most):
        raise InputError(f"--context must be from {least:,} to {most:,} tokens{reason}{held}.")
    if not 0 <= options.score_rows <= most:
        raise InputError(f"--score-rows must be from 0 to {most:,}{reason}.")


def _explain(placement: Placement) -> str:
    graph, plan, request = placement.graph, placement.plan, placement.request
    full = [region for region in plan.regions if region.used_bytes > region.size_bytes]
    shortfalls = " and ".join(
        f"`{region.name}` needs {region.used_bytes:,} bytes but has {region.size_bytes:,}"
        for region in full
    )
    ram_is_full = any(region.kind == "ram" for region in full)
    weights_overflow = any(region.name == plan.weights_region for region in full)
    wide_cache = any(state.type == "int16" for state in graph.state)
    wide_weights = any(each.bits > DEFAULT.bits for each in graph.formats)
    remedies = {
        f"pass `--context {plan.max_context}`, the most that fits": plan.max_context > 0,
        "pass `--kv int8`": ram_is_full and wide_cache,
        "lower --score-rows": ram_is_full and plan.score_rows > 0,
        "lower --chunk": ram_is_full and plan.chunk > 1 and not graph.is_encoder,
        f"use {DEFAULT.name} for every tensor": weights_overflow and wide_weights,
        "train with a lower --max-weight-bytes": weights_overflow and graph.is_encoder,
        "reserve less for the application": any("application" in r.contents for r in full),
        "choose a smaller model or a larger board": plan.max_context == 0,
    }
    advice = ", or ".join(remedy for remedy, helps in remedies.items() if helps)
    return (
        f"The model does not fit {request.board.name} at a context of {plan.context:,}: "
        f"{shortfalls}, a deficit of {plan.deficit_bytes:,} bytes. {advice[0].upper()}{advice[1:]}."
    )
