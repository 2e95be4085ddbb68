"""The GPU's one allocation. The weights and the arenas keep the layout that the planner gave."""

from dataclasses import dataclass
from itertools import accumulate

from edgellm.codegen.cuda.matmul import TOKEN_TILE
from edgellm.graph.numerics import round_up
from edgellm.graph.ops import Indexer, Quantize
from edgellm.planner.placement import Placement, stored_bytes
from edgellm.planner.shapes import WORD

_ALIGNMENT = 256
_STAGING_BYTES = 4 << 20
_LARGEST_TILE_ROWS = 32
_RANK_BYTES = 8
# Upper bounds for el_control in el_engine.cuh, which checks them.
_CONTROL_BYTES, _STEP_BYTES = 7168, 320


@dataclass(frozen=True)
class GpuMemory:
    """Offsets from the start, where the weights are."""

    arenas_at: tuple[int, ...]
    logits_at: int
    ranks_at: int
    staging_at: int
    control_at: int
    size_bytes: int

    @property
    def staging_bytes(self) -> int:
        return self.control_at - self.staging_at

    @property
    def control_bytes(self) -> int:
        return self.size_bytes - self.control_at


def plan_gpu_memory(placement: Placement) -> GpuMemory:
    graph, plan, kernels = placement.graph, placement.plan, placement.request.kernels
    matrices = [constant for constant in graph.constants.values() if constant.is_matrix]
    staging = max(
        min(max(stored_bytes(matrix, kernels) for matrix in matrices), _STAGING_BYTES),
        *(kernels.matrices[matrix.encoding].layout.tile_bytes(matrix) for matrix in matrices),
    )
    inputs = [placement.feeding.shapes.row(op) for op in graph.ops if isinstance(op, Quantize)]
    overread = TOKEN_TILE * max(row.stride for row in inputs) * WORD
    ranks = max(plan.chunk * plan.context, plan.score_rows**2) * _RANK_BYTES
    scratch, *state = (arena.size_bytes for arena in plan.arenas)
    sizes = [
        placement.blob_bytes,
        scratch + overread,
        *state,
        round_up(graph.vocab_size, _LARGEST_TILE_ROWS) * WORD,
        ranks if any(isinstance(op, Indexer) for op in graph.ops) else 0,
        staging,
        _CONTROL_BYTES
        + (max(plan.chunk, plan.score_rows) + plan.score_rows) * WORD
        + 2 * len(graph.ops) * _STEP_BYTES,
    ]
    ends = list(accumulate(round_up(size, _ALIGNMENT) for size in sizes))
    return GpuMemory(tuple(ends[:-5]), *ends[-5:])
