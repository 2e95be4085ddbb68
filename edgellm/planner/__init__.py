"""Fits a graph to a board, from shapes alone."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.graph import Graph
from edgellm.graph.endless import make_endless, pinned_tokens
from edgellm.graph.formats import DEFAULT
from edgellm.planner import speed
from edgellm.planner.addons import Addon
from edgellm.planner.placement import ADDRESS_SPACE, Placement, Request, place_all
from edgellm.planner.spare import helpful_bytes, usable_cores, use_spare_ram
from edgellm.targets.boards import Board
from edgellm.targets.kernels import kernels_for

MAX_CONTEXT = 131072  # keeps a softmax's denominator within 32 bits
MAX_WORDS = 1024  # keeps a sentence's offsets within 16 bits, and its tags' scores within 32
DEFAULT_CONTEXT = 2048
_NOTABLE = 1.05  # a gain in speed that is worth a mention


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
        options.fast_library,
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
    placement = replace(placement, plan=replace(placement.plan, max_context=max_context))
    if not placement.plan.fits:
        raise DoesNotFitError(_explain(placement), **placement.plan.to_json())
    _check_cores(placement, options)
    chunk = placement.plan.chunk

    def fastest(context: int) -> Placement:
        return _fastest(attempt(context, chunk), options, max_context)

    placement = _fastest(placement, options, max_context)
    if not placement.plan.fits:
        roomy = bisect.bisect_left(
            range(least, context), True, key=lambda n: not fastest(n).plan.fits
        )
        message = _explain_request(placement, options, least + roomy - 1 if roomy else 0)
        raise DoesNotFitError(message, **placement.plan.to_json())
    if graph.causal and not options.endless and placement.plan.estimated_tokens_per_s:
        placement = _with_faster_context(placement, fastest)
    if max(placement.blob_bytes, *(a.size_bytes for a in placement.plan.arenas)) > ADDRESS_SPACE:
        raise DoesNotFitError(
            "The weights and each buffer must stay under 4 GiB. Use int4, a smaller model, or a "
            "smaller --context or --score-rows.",
            **placement.plan.to_json() | {"fits": False},
        )
    return placement


def _fastest(placement: Placement, options: Options, max_context: int) -> Placement:
    """With its spare RAM put to use, and with its estimate."""
    board, plan = placement.request.board, placement.plan
    ram = [region for region in board.regions if region.kind == "ram"]
    bases = [placement]
    if any(region.timing and region.timing.external for region in ram):
        # The cache can go there, and leave the fast RAM to code and weights.
        first = next(use for use in plan.regions if use.name == ram[0].name)
        most = first.size_bytes - first.used_bytes + first.contents.get("cache and state", 0)
        for held in (min(helpful_bytes(placement, options), most), most):
            request = replace(placement.request, held_bytes=held)
            bases.append(place_all(placement.graph, request, plan.context, plan.chunk))
    tried = [use_spare_ram(base, options) for base in bases]
    best = min(tried, key=lambda p: (p.plan.deficit_bytes, p.plan.estimated_cycles_per_token or 0))
    return replace(best, plan=replace(best.plan, max_context=max_context))


def _with_faster_context(placement: Placement, fastest: Callable[[int], Placement]) -> Placement:
    """The largest smaller context that is about as fast as any. None is under 128 tokens, where
    the estimate would cover other positions."""
    plan, least = placement.plan, len(placement.graph.prefix) + speed.POSITIONS
    waiting = sum(plan.estimated_cycles.get(region.name, 0) for region in plan.regions)
    if waiting < (_NOTABLE - 1) * (plan.estimated_cycles_per_token or 0) or plan.context <= least:
        return placement
    contexts = {max(plan.context >> halvings, least) for halvings in (1, 2, 4)}
    rates = {context: fastest(context).plan.estimated_tokens_per_s or 0 for context in contexts}
    context = max(n for n, rate in rates.items() if rate * _NOTABLE > max(rates.values()))
    if rates[context] < _NOTABLE * (plan.estimated_tokens_per_s or 0):
        return placement
    plan = replace(plan, faster_context=context, faster_tokens_per_s=rates[context])
    return replace(placement, plan=plan)


def _check_cores(placement: Placement, options: Options) -> None:
    board = placement.request.board
    if board.cpu.hosted and (options.cores or options.weights_in != "auto"):
        raise InputError(
            f"--cores and --weights-in are for microcontrollers. {board.name} maps its weights "
            "into RAM, and its runner takes --threads."
        )
    usable = usable_cores(placement, options)
    if (missing := (options.cores or 1) - usable) > 0:
        raise DoesNotFitError(
            f"--cores {options.cores} is {missing} core{'s' * (missing > 1)} more than the "
            f"firmware can use on {board.name}, which is {usable}. Pass `--cores {usable}`, or "
            "leave it out.",
            **placement.plan.to_json() | {"fits": False, "missing_cores": missing},
        )


def _explain_request(placement: Placement, options: Options, context: int) -> str:
    plan = placement.plan
    asked = ["--weights-in ram"] * (options.weights_in == "ram")
    asked += [f"--cores {options.cores}"] * ((options.cores or 1) > 1)
    shorter = (
        f"Pass `--context {context}`, the most that then fits, or leave" if context else "Leave"
    )
    return (
        f"With {' and '.join(asked)}, {placement.request.board.name} lacks {plan.deficit_bytes:,} "
        f"bytes of RAM at a context of {plan.context:,}. {shorter} the choice to the planner."
    )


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
