"""Upper bounds for what only the compiler knows exactly: the library's code and its stack.

They hold for GCC and clang at -O2, and tests check them against linked images and painted stacks.
"""

from collections.abc import Sequence

from edgellm.graph import Graph, ops
from edgellm.graph.formats import DEFAULT
from edgellm.graph.numerics import GROUP, round_up
from edgellm.planner.addons import Addon
from edgellm.targets.boards import Board, Cpu
from edgellm.targets.kernels.kernel_set import KernelSet

_ENGINE_BYTES = 13312  # with the ops of a plain Llama
_SCORING_BYTES = 3584
_STEP_BYTES, _WIDE_STEP_BYTES = 64, 96  # a table entry and its parameters; with 32-bit counts
_RARE_OP_BYTES = {ops.Indexer: 2304, ops.ShortConv: 1280, ops.Join: 768, ops.Delta: 3072}
_RARE_FEATURE_BYTES = 4096  # for them all
_FORMAT_BYTES = 1024  # for the kernel of each type but the default
_SCATTER_STACK_BYTES = 384
_SHARING_BYTES, _SHARED_STEP_BYTES = 3072, 16  # for a second core, and for panels
_COLD_BYTES = 3072  # the least of the engine that is for sampling and setting up
_CORE_VARIABLE_BYTES = 64


def code_bytes(
    graph: Graph,
    kernels: KernelSet,
    addons: Sequence[Addon],
    scoring: bool,
    context: int,
    cores: int = 1,
) -> int:
    kinds = {type(op) for op in graph.ops}
    # A row of a Quantize takes at most 1.6 words for each value.
    wide = max(context, *(2 * op.width for op in graph.row_ops)) >= 2**16
    return (
        _ENGINE_BYTES
        + kernels.code_bytes
        + _optional_loop_bytes(graph, kernels)
        + _FORMAT_BYTES * _other_formats(graph)
        + _RARE_FEATURE_BYTES * (bool(graph.prefix) or any(map(_is_rare, graph.ops)))
        + sum(size for kind, size in _RARE_OP_BYTES.items() if kind in kinds)
        + (_WIDE_STEP_BYTES if wide else _STEP_BYTES) * len(graph.ops) * (1 + scoring)
        + _SCORING_BYTES * scoring
        + (_SHARING_BYTES + _SHARED_STEP_BYTES * len(graph.ops) * (1 + scoring)) * (cores > 1)
        + sum(addon.code_bytes for addon in addons)
    )


def stack_bytes(cpu: Cpu, kernels: KernelSet, addons: Sequence[Addon], scatters: bool) -> int:
    """It depends on neither the vocabulary nor the context."""
    own = kernels.stack_bytes + _SCATTER_STACK_BYTES * scatters
    own += max((addon.stack_bytes for addon in addons), default=0)
    return own * (4 if cpu.hosted else 1)  # 64-bit frames, and spilled vector registers


def hot_code_bytes(graph: Graph, kernels: KernelSet) -> int:
    """The routines in assembly, with the linker's veneers."""
    usual, for_another = kernels.routine_bytes
    return usual + for_another * _other_formats(graph) + _optional_loop_bytes(graph, kernels)


def hot_steps_bytes(code: int, graph: Graph, kernels: KernelSet, addons: Sequence[Addon]) -> int:
    """The C and the tables that every token uses, given the bound for the whole library."""
    rest = hot_code_bytes(graph, kernels) + sum(addon.code_bytes for addon in addons)
    return round_up(code - rest - _COLD_BYTES, 16)


def has_room_for_long_loops(board: Board) -> bool:
    """A loop of over 1 KiB would push itself out of the smallest code caches."""
    timing = next((region.timing for region in board.regions if region.kind == "flash"), None)
    cache = timing and timing.code_cache
    return not board.cpu.dual_issue and (not timing or bool(cache and cache.size_bytes >= 2048))


def core_stack_bytes(stack: int) -> int:
    """A second core runs only steps, so a whole call's stack leaves room for an exception."""
    return round_up(stack, 16) + _CORE_VARIABLE_BYTES


def is_narrow(graph: Graph, op: ops.Op) -> bool:
    """Whether it multiplies rows of two whole groups."""
    x = graph.producers[op.x.tensor] if isinstance(op, ops.Linear) else None
    return isinstance(x, ops.Quantize) and 3 * GROUP // 2 < x.columns <= 2 * GROUP


def shares_values(graph: Graph, op: ops.Op) -> bool:
    values = graph.producers[op.values.tensor] if isinstance(op, ops.Attention) else None
    return (
        isinstance(op, ops.Attention)
        and isinstance(values, ops.Store)
        and op.n_heads > values.n_heads
    )


def _optional_loop_bytes(graph: Graph, kernels: KernelSet) -> int:
    wanted = (kernels.narrow_bytes, is_narrow), (kernels.pair_bytes, shares_values)
    return sum(size for size, test in wanted if size and any(test(graph, op) for op in graph.ops))


def _other_formats(graph: Graph) -> int:
    return len(set(graph.formats) - {DEFAULT})


def _is_rare(op: ops.Op) -> bool:
    """Whether it needs C that a plain Llama leaves out."""
    match op:
        case ops.Attention():
            extras = op.softcap, op.mask, op.slopes, op.sink_logits, op.window, op.selection
            return any(extras) or op.keys == op.values
        case ops.Norm():
            return op.center or op.n_heads > 1
        case ops.Gate():
            return op.form != "times_lut" or op.other is None or op.repeat > 1
        case ops.Embed():
            return op.by_position
        case ops.Head():
            return bool(op.cap)
    return False
