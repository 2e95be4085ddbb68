"""Each op's entry in the C step table. Fields are in the order of the structs in runtime/ops."""

from dataclasses import dataclass, field
from functools import singledispatchmethod
from typing import Any

from edgellm.graph import ops
from edgellm.graph.constants import ROW_HEADER, Encoding, multiplier_budget
from edgellm.graph.numerics import GROUP, Softcap, split_scale
from edgellm.graph.ops import View
from edgellm.graph.tables import LUTS
from edgellm.planner.placement import Address, Placement
from edgellm.planner.programs import LOGITS, Program, history_of, kept_of, work_of
from edgellm.targets.kernels.layout import TileLayout

Fields = dict[str, Any]  # a value is a number, C text, an Address, a list or more fields

_SMALL_OP_COST = 8  # for each value, in multiply-accumulates


@dataclass(frozen=True)
class Step:
    kind: str  # the op is el_<kind>, in el_<kind>.h
    fields: Fields
    cost: int
    units: int = 0


@dataclass
class StepTable:
    """Builds one program's steps, and notes which of the runtime's features they use."""

    placement: Placement
    program: Program
    symbol: str  # parameters are called <symbol>_<index>
    features: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.graph, self.shapes = self.placement.graph, self.program.shapes
        self.indices = {op.out: index for index, op in enumerate(self.graph.ops)}
        scratch = {buffer.name: Address(0, at) for buffer, at in self.program.scratch.items()}
        self.at = self.placement.addresses | scratch

    def view(self, view: View | None) -> list[Any] | None:
        if view is None:
            return None
        if view.tensor in self.graph.constants:
            return [self.at[view.tensor], 0, ROW_HEADER + view.start]
        op = self.graph.producers[view.tensor]
        row = self.shapes.row(op)
        one_row = op is self.graph.hidden and not self.shapes.scoring
        return [self.at[op.out], 0 if one_row else row.stride, row.start + view.start]

    def tiling(self, weight: str) -> TileLayout:
        return self.shapes.kernels.matrices[self.graph.constants[weight].encoding].layout

    def _uses(self, feature: str, value: Any = True) -> Any:
        if value:
            self.features.add(feature)
        return value

    def _constant(self, name: str | None) -> Address | None:
        return self.at[name] if name else None

    def _exponent(self, constant: str) -> int:
        return self.graph.integers[constant].exponent

    def _row_step(self, kind: str, op: ops.Op, fields: Fields) -> Step:
        out = [self.view(op.view), op.width]
        return Step(kind, {"out": out, **fields}, _SMALL_OP_COST * op.width)

    def _kernel(self, encoding: Encoding) -> str:
        self._uses(encoding.upper())
        return f"&el_{encoding}"

    def _matrix(self, op: ops.Linear, more_exponent: int = 0) -> Fields:
        constant, x = self.graph.constants[op.weight], self.graph.producers[op.x.tensor]
        assert isinstance(x, ops.Quantize)
        return {
            "x": self.view(op.x),
            "kernel": self._kernel(constant.encoding),
            "tiles": self.at[op.weight],
            "tile_bytes": self.tiling(op.weight).tile_bytes(constant),
            "exponent": self._exponent(op.weight) + 16 + more_exponent,
            "prepared": self.shapes.prepared(x).get(constant.encoding, 0),
            "groups": x.groups,
            "half_group": self._uses("HALF_GROUP", -x.columns % GROUP >= GROUP // 2),
        }

    def _cap(self, cap: Softcap | None) -> list[Any] | None:
        self._uses("SOFTCAP", cap)
        return [self.at["table.softcap"], cap.limit, cap.inverse, cap.shift] if cap else None

    def _cache(self, view: View) -> str:
        return f"&{self.symbol}_{self.indices[view.tensor]}.cache"

    def _attention_mask(self, op: ops.CacheReader) -> list[Any]:
        mask_size = self.graph.constants[op.mask].shape[0] if op.mask else 0
        # No sequence is long enough to tell a longer window from this one.
        window = min(op.window or 0, self.shapes.context)
        mask = self._uses("MASK", self._constant(op.mask))
        return [mask or 0, mask_size, self._uses("WINDOW", window), op.causal]

    @singledispatchmethod
    def step(self, op: ops.Op) -> Step:
        raise NotImplementedError(type(op).__name__)

    @step.register
    def _embed(self, op: ops.Embed) -> Step:
        constant = self.graph.constants[op.weight]
        scale, exponent = split_scale(op.scale)
        fields = {
            "matrix": self.at[op.weight],
            "order": "&el_embedding_order",
            "tile_bytes": self.tiling(op.weight).tile_bytes(constant),
            "scale": scale,
            "exponent": self._exponent(op.weight) + exponent + 10,
            "is_int8": self._uses("INT8_EMBEDDING", constant.encoding == "int8"),
        }
        return self._row_step("embed", op, fields)

    @step.register
    def _norm(self, op: ops.Norm) -> Step:
        self._uses("HEAD_NORM", op.n_heads > 1)
        mean_factor, mean_shift = op.mean_factor if self._uses("CENTER", op.center) else (0, 0)
        fields = {
            "x": self.view(op.x),
            "weights": self.at[op.weight],
            "rsqrt": self.at["table.rsqrt"],
            "eps": op.eps_sum[0],
            "mean_factor": mean_factor,
            "eps_exponent": op.eps_sum[1],
            "mean_shift": mean_shift,
            "root": op.root_size[0],
            "exponent": op.root_size[1] + self._exponent(op.weight) + 2,
            "size": op.size,
        }
        return self._row_step("norm", op, fields)

    @step.register
    def _quantize(self, op: ops.Quantize) -> Step:
        prepared = self.shapes.prepared(op).items()
        reads_hidden = op is self.graph.head[0]
        fields = {
            "out": self.view(op.view),
            "x": ["EL_AT(EL_HIDDEN, 0)", 0, ROW_HEADER] if reads_hidden else self.view(op.x),
            "prepared": [[self._kernel(encoding), start] for encoding, start in prepared],
            "budget": multiplier_budget(op.columns),
            "columns": op.columns,
            "groups": op.groups,
            "blocks": op.blocks,
        }
        return Step("quantize", fields, _SMALL_OP_COST * op.width)

    @step.register
    def _linear(self, op: ops.Linear) -> Step:
        tiling, rows = self.tiling(op.weight), op.width // op.blocks
        tiles = tiling.tiles(self.graph.constants[op.weight])
        self._uses("BLOCKS", op.blocks > 1)
        self._uses("PARTIAL_TILE", rows % tiling.rows)
        out = [self.view(op.view), op.width]
        fields = {"out": out, "matrix": self._matrix(op), "rows": rows, "tiles": tiles}
        return Step("linear", fields, tiling.rows * op.x.width // op.blocks, tiles * op.blocks)

    @step.register
    def _head(self, op: ops.Head) -> Step:
        scale, exponent = split_scale(op.scale) if op.scale != 1 else (0, -16)
        fields = {
            "matrix": self._matrix(op, exponent + 16),
            "logits": self.at[LOGITS],
            "exp2": self.at["table.exp2"],
            "cap": self._cap(op.cap),
            "scale": self._uses("LOGIT_SCALE", scale),
            "segment": self.program.segment_tiles,
        }
        return Step("head", fields, op.width * op.x.width)

    @step.register
    def _add(self, op: ops.Add) -> Step:
        return self._row_step("add", op, {"a": self.view(op.a), "b": self.view(op.b)})

    @step.register
    def _join(self, op: ops.Join) -> Step:
        a_dim = op.a.width // op.n_heads
        fields = {
            "a": self.view(op.a),
            "b": self.view(op.b),
            "n_heads": op.n_heads,
            "a_dim": a_dim,
            "b_dim": op.width // op.n_heads - a_dim,
            "shared": op.shared,
        }
        return self._row_step("join", op, fields)

    @step.register
    def _gate(self, op: ops.Gate) -> Step:
        self._uses("ANY_GATE", op.form != "times_lut" or op.other is None or op.repeat > 1)
        fields = {
            "x": self.view(op.x),
            "other": self.view(op.other),
            "table": self._constant(op.lut and f"table.{op.lut}"),
            "count": op.x.width,
            "repeat": op.repeat,
            "form": f"EL_FORM_{op.form.upper()}",
            "range_bits": LUTS[op.lut][1] if op.lut else 0,
        }
        return self._row_step("gate", op, fields)

    @step.register
    def _rope(self, op: ops.Rope) -> Step:
        dim = op.width // op.n_heads
        self._uses("PARTIAL_ROPE", 2 * op.pairs < dim)
        fields = {
            "x": self.view(op.x),
            "phases": self.at[op.phases],
            "sine": self.at["table.sine"],
            "gain": op.gain_fixed[0],
            "shift": op.gain_fixed[1] + 1,
            "n_heads": op.n_heads,
            "dim": dim,
            "pairs": op.pairs,
            "interleaved": op.interleaved,
            "limit": op.limit,
        }
        return self._row_step("rope", op, fields)

    @step.register
    def _store(self, op: ops.Store) -> Step:
        shape = self.shapes.cache(op)
        self._uses(f"CACHE_{op.type.upper()}")
        cache = {
            "at": self.at[op.out],
            "kept_at": self.at[kept_of(op.out)] if shape.n_keep else None,
            "block_bytes": shape.layout.block_bytes,
            "blocks": shape.blocks,
            "n_keep": shape.n_keep,
            "dim": op.dim,
            "lane_dims": shape.layout.lane_dims,
            "lane_slots": shape.layout.lane_slots,
            "is_int16": op.type == "int16",
        }
        fields = {"cache": cache, "x": self.view(op.x), "n_heads": op.n_heads}
        return Step("store", fields, _SMALL_OP_COST * op.width)

    @step.register
    def _short_conv(self, op: ops.ShortConv) -> Step:
        headroom = (op.taps - 1).bit_length()
        fields = {
            "x": self.view(op.x),
            "history": [self.at[history_of(op.out)], self.shapes.row(op).stride, ROW_HEADER],
            "weights": self.at[op.weight],
            "exponent": self._exponent(op.weight) + 16,
            "headroom": headroom,
            "taps": op.taps,
        }
        return self._row_step("short_conv", op, fields)

    @step.register
    def _indexer(self, op: ops.Indexer) -> Step:
        fields = {
            "out": self.view(op.view),
            "q": self.view(op.q),
            "weights": self.view(op.weights),
            "keys": self._cache(op.keys),
            "mask": self._attention_mask(op),
            "scale": op.scale_fixed[0],
            "scale_exponent": op.scale_fixed[1],
            "query_bits": op.query_bits,
            "n_heads": op.n_heads,
            "top_k": self.shapes.top_k(op),
        }
        return Step("indexer", fields, op.q.width)

    @step.register
    def _attention(self, op: ops.Attention) -> Step:
        keys, values = (self.graph.producers[view.tensor] for view in (op.keys, op.values))
        assert isinstance(keys, ops.Store) and isinstance(values, ops.Store)
        self._uses("SHARED_CACHE", keys is values)
        work = self.shapes.head_work(op)
        fields = {
            "out": [self.view(op.view), op.width],
            "q": self.view(op.q),
            "work": [self.at[work_of(op.out)], work.stride, work.start],
            "keys": self._cache(op.keys),
            "values": self._cache(op.values),
            "exp2": self.at["table.exp2"],
            "mask": self._attention_mask(op),
            "scale": op.scale_fixed[0],
            "scale_exponent": op.scale_fixed[1],
            "query_bits": op.query_bits,
            "n_heads": op.n_heads,
            "v_dim": op.v_dim,
            "key_share": op.n_heads // keys.n_heads,
            "value_share": op.n_heads // values.n_heads,
            "pinned": op.pinned,
            "pinned_q": self.view(op.pinned_q),
            "selection": self._uses("SELECTION", self.view(op.selection)),
            "slopes": self._uses("ALIBI", self._constant(op.slopes)),
            "sinks": self._uses("SINK", self._constant(op.sink_logits)),
            "cap": self._cap(op.cap),
        }
        return Step("attention", fields, op.dim + op.v_dim + _SMALL_OP_COST, op.n_heads)
