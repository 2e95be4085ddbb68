"""The size and inner layout of everything that an op writes, as templates/runtime expects it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from edgellm.graph import Graph
from edgellm.graph.constants import ROW_HEADER, Encoding
from edgellm.graph.numerics import GROUP, KEY_BLOCK, round_up
from edgellm.graph.ops import Attention, Delta, Indexer, Linear, Op, Quantize, State, Store
from edgellm.targets.kernels.kernel_set import KernelSet, Role
from edgellm.targets.kernels.layout import CacheLayout

ALIGNMENT = 16
WORD = 4


def aligned_words(words: int) -> int:
    return round_up(words, ALIGNMENT // WORD)


@dataclass(frozen=True)
class RowShape:
    """In words."""

    stride: int
    start: int = ROW_HEADER


@dataclass(frozen=True)
class CacheShape:
    layout: CacheLayout
    n_heads: int
    blocks: int  # of each head's ring
    n_keep: int  # positions kept outside the ring

    @property
    def ring_bytes(self) -> int:
        return self.n_heads * self.blocks * self.layout.block_bytes

    @property
    def kept_bytes(self) -> int:
        return self.n_heads * -(-self.n_keep // KEY_BLOCK) * self.layout.block_bytes


@dataclass(frozen=True)
class Shapes:
    """For one program: passes of `rows` tokens over sequences of `context`."""

    graph: Graph
    kernels: KernelSet
    rows: int
    context: int
    scoring: bool = False

    @property
    def keeps_one_row(self) -> bool:
        """Whether the hidden output is one row of state, not a row of scratch for each token."""
        return self.graph.is_encoder or not self.scoring

    def row(self, op: Op) -> RowShape:
        if isinstance(op, Quantize):
            return RowShape(self._quantized(op)[0], self._values_start(op))
        if isinstance(op, Indexer):  # a bit for each position, then a heap of 16-byte entries
            bitmap = aligned_words(-(-self.context // 32))
            return RowShape(bitmap + 4 * self.top_k(op), bitmap)
        if isinstance(op, Delta):  # with an exponent for each value
            return RowShape(aligned_words(ROW_HEADER + 2 * op.width))
        exponents = op.n_heads if isinstance(op, Attention) else 0
        return RowShape(aligned_words(ROW_HEADER + op.width + exponents))

    @cached_property
    def tiles(self) -> dict[str, tuple[int, int]]:
        """For each step that multiplies by a matrix: how many tiles, and the bytes of each."""
        found = {}
        for op in self.graph.ops:
            if isinstance(op, Linear):
                constant = self.graph.constants[op.weight]
                layout = self.kernels.matrices[constant.encoding].layout
                found[op.out] = layout.tiles(constant) * op.blocks, layout.tile_bytes(constant)
        return found

    def top_k(self, op: Indexer) -> int:
        return min(op.top_k, self.context)

    def prepared(self, op: Quantize) -> dict[Encoding, int]:
        """Where in the row each matrix kernel keeps what it prepared, in words."""
        return self._quantized(op)[1]

    def head_work(self, op: Attention) -> RowShape:
        """An el_running, a 16-bit query, and spare sums where a block's keys may be scattered."""
        query = 4 + (round_up(op.dim, 32) + 8) // 2
        scattered = self.scoring or bool(self.graph.prefix)
        return RowShape(query + aligned_words(op.v_dim) * scattered, query)

    def attention_units(self, op: Attention) -> tuple[int, int]:
        """How many units el_attention_run shares out, and the rows of `head_work` that each has."""
        if not self.kernels.row_slices:
            return op.n_heads, 1
        keys = self.graph.producers[op.keys.tensor]
        assert isinstance(keys, Store)
        share = op.n_heads // keys.n_heads
        return keys.n_heads * max(share, self.kernels.row_slices), share

    def delta_work(self, op: Delta) -> RowShape:
        """A head's key and query."""
        return RowShape(aligned_words(2 * op.key_dim), 0)

    def state_row(self, state: State) -> RowShape:
        return RowShape(aligned_words(ROW_HEADER + state.shape[1]))

    def state_bytes(self, state: State) -> int:
        if state.kind == "ring":
            return self.cache(state).ring_bytes
        return state.shape[0] * self.state_row(state).stride * WORD

    def cache(self, ring: State) -> CacheShape:
        role, pinned = self._cache_uses[ring.name]
        n_keep, slots = 0, self.rows
        if not self.scoring:
            n_keep = len(self.graph.prefix) or pinned
            slots = self.context - n_keep
            # A chunk's last keys must not overwrite those that its first row still reads.
            if ring.window and (self.graph.endless or ring.window + self.rows - 1 < slots):
                slots = ring.window + self.rows - 1
        layout = self.kernels.cache_layout(ring, role)
        return CacheShape(layout, ring.shape[0], -(-slots // KEY_BLOCK), n_keep)

    def _values_start(self, op: Quantize) -> int:
        return ROW_HEADER + aligned_words(op.blocks * op.groups)

    def _quantized(self, op: Quantize) -> tuple[int, dict[Encoding, int]]:
        groups = op.blocks * op.groups
        end, starts = self._values_start(op) + groups * GROUP // WORD, {}
        for encoding in sorted(self._readers[op.out]):
            if size := self.kernels.matrices[encoding].prepared_bytes:
                starts[encoding] = end
                end += aligned_words(groups * size // WORD)
        return end, starts

    @cached_property
    def _readers(self) -> dict[str, set[Encoding]]:
        readers = defaultdict(set)
        for op in self.graph.ops:
            if isinstance(op, Linear):
                readers[op.x.tensor].add(self.graph.constants[op.weight].encoding)
        return readers

    @cached_property
    def _cache_uses(self) -> dict[str, tuple[Role, int]]:
        uses: dict[str, tuple[Role, int]] = defaultdict(lambda: ("keys", 0))
        for op in self.graph.ops:
            if isinstance(op, Attention):
                uses[op.keys.tensor] = "keys", op.pinned
                uses[op.values.tensor] = "both" if op.keys == op.values else "values", op.pinned
        return uses
