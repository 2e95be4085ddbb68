"""Speculation as an optional part of an export's library: its memory, and what a draft costs."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from edgellm.bundle import SPECULATION_ADDON
from edgellm.graph import Graph
from edgellm.graph.constants import weight_bytes
from edgellm.graph.numerics import round_up
from edgellm.graph.ops import Delta
from edgellm.planner.addons import Addon
from edgellm.planner.placement import Placement
from edgellm.planner.shapes import WORD, Shapes
from edgellm.simulator.drafts import MAX_DRAFTS
from edgellm.simulator.sampling import ONE
from edgellm.targets.boards import Cpu
from edgellm.targets.kernels.kernel_set import KernelSet
from edgellm.tokenizer import Tokenizer

# The time of a token in prefill over that in decoding, by the first of a kernel set's folders that
# is here. Only avx2's is measured. Any other set computes more than it waits.
_ROW_COSTS = {"vnni": 0.2, "avx512": 0.2, "avx2": 0.27, "dotprod": 0.2, "neon": 0.35}
_A53_ROW_COST = 0.8
_SMALL_BYTES, _SMALL_ROW_COST = 256 << 20, 0.08  # more, where the other ops take a larger share
_CACHED_BYTES, _CACHED_ROW_COST = 8 << 20, 0.7  # weights that a processor's caches hold
_DELTA_ROW_COST = 0.15  # its state takes each row by itself, and again after a wrong draft

_MICROCONTROLLER_ROWS = 4
_LARGEST_TILE_ROWS = 32
_SKEW_WORDS = 16  # so that the rows of logits do not share their sets in a cache
# Upper bounds for GCC and clang at -O2, with the firmware's commands and the context's fields.
_CODE_BYTES, _STACK_BYTES, _CONTEXT_BYTES = 7168, 1024, 192


@dataclass(frozen=True)
class _Part:
    """Of the add-on's state. One with a step is an el_undo of the buffer `name`."""

    name: str
    step: int | None
    fixed_bytes: int
    row_bytes: int


def vocabulary_id(tokenizer: Tokenizer | None, n_tokens: int) -> int:
    tokens = tokenizer.token_bytes[:n_tokens] if tokenizer else ()
    return zlib.crc32(b"".join(b"%d:%s" % (len(each), each) for each in tokens), n_tokens)


def speculation_addon(
    graph: Graph, cpu: Cpu, kernels: KernelSet, tokenizer: Tokenizer | None
) -> Addon:
    rows = MAX_DRAFTS + 1 if cpu.hosted else _MICROCONTROLLER_ROWS
    parts = _parts(Shapes(graph, kernels, rows, rows))
    return Addon(
        name=SPECULATION_ADDON,
        source="speculation/el_speculate.h",
        defines={
            "EL_AHEAD_HEADER": '"el_ahead.h"',
            "EL_AHEAD_ROWS": f"{rows}u",
            "EL_AHEAD_SHARES_HEAD": int(not graph.has_shortlist),
            "EL_ROW_COST": f"{round(_row_cost(graph, cpu, kernels) * ONE)}u",
            "EL_VOCABULARY_ID": f"{vocabulary_id(tokenizer, graph.n_tokens):#010x}u",
        },
        state_bytes=sum(part.fixed_bytes + rows * part.row_bytes for part in parts),
        code_bytes=_CODE_BYTES,
        stack_bytes=_STACK_BYTES,
        firmware_ram_bytes=_CONTEXT_BYTES,
    )


def speculation_settings(placement: Placement) -> dict[str, Any] | None:
    """For the header, and for the manifest, from which the simulator drafts as a device would."""
    for addon in placement.request.addons:
        if addon.name == SPECULATION_ADDON:
            names = ("EL_AHEAD_ROWS", "EL_ROW_COST", "EL_VOCABULARY_ID")
            values = (int(str(addon.defines[name]).removesuffix("u"), 0) for name in names)
            return dict(zip(("rows", "row_cost", "vocabulary_id"), values, strict=True))
    return None


def speculation_defines(placement: Placement, at: Mapping[str, str]) -> dict[str, str]:
    if not (settings := speculation_settings(placement)):
        return {}
    shapes, offset = placement.feeding.shapes, 0
    defines, undos = {}, []
    starts = {"inputs": shapes.row(placement.graph.head[0]).start}
    for part in _parts(shapes):
        address = f"EL_SPECULATION_STATE_AT + {offset}u"
        offset += part.fixed_bytes + settings["rows"] * part.row_bytes
        if part.step is None:
            view = address, part.row_bytes // WORD, starts.get(part.name, 0)
            defines[f"EL_AHEAD_{part.name.upper()}"] = ", ".join(map(str, view))
        else:
            fields = part.step, at[part.name], address, part.fixed_bytes, part.row_bytes
            undos.append(f"{{{', '.join(map(str, fields))}}},")
    return defines | {"EL_AHEAD_UNDOS": " ".join(undos)}


def logits_stride(graph: Graph) -> int:
    return round_up(graph.vocab_size, _LARGEST_TILE_ROWS) + _SKEW_WORDS


def _parts(shapes: Shapes) -> Iterator[_Part]:
    graph = shapes.graph
    yield _Part("hidden", None, 0, shapes.row(graph.hidden).stride * WORD)
    yield _Part("inputs", None, 0, shapes.row(graph.head[0]).stride * WORD)
    yield _Part("logits", None, 0, logits_stride(graph) * WORD)
    for step, op in enumerate(graph.body):
        if fixed := [state for state in op.state if state.kind == "fixed"]:
            yield from (_Part(state.name, step, shapes.state_bytes(state), 0) for state in fixed)
            for name in dict.fromkeys(op.inputs()):
                if source := graph.producers.get(name):
                    yield _Part(name, step, 0, shapes.row(source).stride * WORD)


def _row_cost(graph: Graph, cpu: Cpu, kernels: KernelSet) -> float:
    cost = next((_ROW_COSTS[name] for name in kernels.folders if name in _ROW_COSTS), 1.0)
    if cpu.name == "cortex-a53":
        cost = max(cost, _A53_ROW_COST)
    cost += _SMALL_ROW_COST * ((size := weight_bytes(graph.constants)) < _SMALL_BYTES)
    if size < _CACHED_BYTES:
        cost = max(cost, _CACHED_ROW_COST)
    return min(cost + _DELTA_ROW_COST * any(isinstance(op, Delta) for op in graph.ops), 1.0)
