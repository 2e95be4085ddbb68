"""The macros and tables for a second core, and for what the plan does with spare RAM."""

from typing import Any

from edgellm.codegen.memory_map import c_copy
from edgellm.graph.numerics import round_up
from edgellm.planner.placement import Placement
from edgellm.planner.shapes import ALIGNMENT, WORD
from edgellm.planner.workload import size_of
from edgellm.targets.boards import Board

_MOST_COST = 65536  # as el_job.h asserts


def sharing(board: Board) -> dict[str, Any] | None:
    """Half of a step must outweigh the hand-over, and a unit of cost takes a cycle or more."""
    if board.cores.count == 1:
        return None
    external = (
        f"(address) - {region.origin:#x}u < {region.size_bytes:#x}u"
        for region in board.regions
        if region.timing and region.timing.external
    )
    return {
        "least_cost": min(3 * board.cores.hand_over_cycles // 2, _MOST_COST),
        "external": (tests := " || ".join(external)) and f"({tests})",
    }


def headers(placement: Placement) -> list[str]:
    fast = placement.fast
    return ["el_rp2_core.h"] * (fast.cores > 1) + ["el_rp2_stream.h"] * fast.streams


def settings(placement: Placement) -> dict[str, Any] | None:
    fast, plan = placement.fast, placement.plan
    if not plan.fast_ram_bytes:
        return None
    defines = {}
    if fast.memories:
        each = (f"apply({i}, {memory.size_bytes}u)" for i, memory in enumerate(fast.memories))
        defines["EL_COPY_MEMORIES"] = f"{len(fast.memories)}u"
        defines["EL_FOR_EACH_COPY_MEMORY(apply)"] = " ".join(each)
    if fast.hot_steps:
        defines["EL_HOT_STEPS"] = "1"
    if fast.cores > 1:
        defines["EL_CORE_STACK_BYTES"] = f"{round_up(plan.stack_bytes, ALIGNMENT)}u"
    if fast.panel_bytes and not fast.streams:
        defines["EL_COPIES_PANELS"] = "1"
    return {
        "by_default": placement.request.fast_library,
        "panel_bytes": fast.panel_bytes,
        "defines": defines,
        "hardware": ["EL_STARTS_CORE"] * (fast.cores > 1) + ["EL_STREAMS"] * fast.streams,
    }


def copied_runs(placement: Placement) -> list[dict[str, str]]:
    """In the order of the weights, so that flash is read forwards."""
    copies, addresses = placement.fast.copies, placement.addresses
    return [
        {
            "from": f"EL_AT(EL_WEIGHTS, {addresses[name].offset:#x})",
            "to": c_copy(copies[name]),
            "words": str(round_up(size_of(placement, name), ALIGNMENT) // WORD),
        }
        for name in sorted(copies, key=lambda name: addresses[name].offset)
    ]
