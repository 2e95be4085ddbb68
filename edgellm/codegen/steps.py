"""Each op's entry in the C step table. Fields are in the order of the structs in runtime/ops."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import singledispatchmethod
from typing import Any

from edgellm.codegen.memory_map import identifiers
from edgellm.graph import ops
from edgellm.graph.constants import ROW_HEADER, Encoding, multiplier_budget
from edgellm.graph.formats import FORMATS, INT4, INT5, WeightFormat
from edgellm.graph.numerics import GROUP, Softcap, split_scale
from edgellm.graph.ops import View
from edgellm.graph.ops.linear import SHORTLIST_BLOCK
from edgellm.graph.tables import LUTS
from edgellm.planner.bounds import has_room_for_long_loops, is_narrow, shares_values
from edgellm.planner.placement import Placement
from edgellm.planner.programs import LOGITS, Program, kept_of, work_of
from edgellm.planner.sharing import panels_of, parts_of
from edgellm.targets.kernels.layout import TileLayout

Fields = dict[str, Any]  # a value is a number, C text, a list or more fields

_SMALL_OP_COST = 8  # for each value, in multiply-accumulates


@dataclass(frozen=True)
class Step:
    kind: str  # the op is el_<kind>, in el_<kind>.h
    fields: Fields
    cost: int
    units: int = 0


def _view(at: str, stride: int, start: int) -> Fields:
    return {"at": at, "stride": stride, "start": start}


@dataclass
class StepTable:
    """Builds one program's steps, and notes which of the runtime's features they use."""

    placement: Placement
    program: Program
    at: Mapping[str, str]  # the macro of each address, from the memory map
    prefix: str  # of the names of its parameter structs
    features: set[str] = field(default_factory=set)
    formats: set[WeightFormat] = field(default_factory=set)  # those whose kernels it calls
    orders: dict[str, TileLayout] = field(default_factory=dict)  # of the matrices that Embed reads

    def __post_init__(self) -> None:
        self.graph, self.shapes = self.placement.graph, self.program.shapes
        words = identifiers(op.out for op in self.graph.ops)
        self.panels = panels_of(self.placement)
        self.symbols = {name: f"{self.prefix}_{word}" for name, word in words.items()}

    def view(self, view: View | None) -> Fields | None:
        if view is None:
            return None
        if view.tensor in self.graph.constants:
            return _view(self.at[view.tensor], 0, ROW_HEADER + view.start)
        op = self.graph.producers[view.tensor]
        row = self.shapes.row(op)
        one_row = op is self.graph.hidden and self.shapes.keeps_one_row
        return _view(self.at[op.out], 0 if one_row else row.stride, row.start + view.start)

    def tiling(self, weight: str) -> TileLayout:
        return self.shapes.kernels.matrices[self.graph.constants[weight].encoding].layout

    def _uses(self, feature: str, value: Any = True) -> Any:
        if value:
            self.features.add(feature)
        return value

    def _constant(self, name: str | None) -> str | None:
        return self.at[name] if name else None

    def _exponent(self, constant: str) -> int:
        return self.graph.integers[constant].exponent

    def _row_step(self, kind: str, op: ops.Op, fields: Fields) -> Step:
        return Step(kind, {"out": self._output(op), **fields}, _SMALL_OP_COST * op.width)

    def _output(self, op: ops.Op) -> Fields:
        return {"view": self.view(op.view), "width": op.width}

    def _kernel(self, encoding: Encoding) -> str:
        self._uses(encoding.upper())
        self.formats.add(FORMATS[encoding])
        return f"&{FORMATS[encoding].kernel}"

    def _looked_up(self, format: WeightFormat) -> str:
        self._uses("WIDE_EMBEDDING", format is not INT4)
        self._uses("INT5", format is INT5)
        return format.c_name

    def _matrix(self, op: ops.Linear, more_exponent: int = 0) -> Fields:
        constant, x = self.graph.constants[op.weight], self.graph.producers[op.x.tensor]
        assert isinstance(x, ops.Quantize)
        half_group = -x.columns % GROUP >= GROUP // 2
        if not half_group:
            narrow = is_narrow(self.graph, op) and has_room_for_long_loops(
                self.placement.request.board
            )
            self._uses("TWO_GROUPS" if narrow else "WHOLE_GROUPS")
        return {
            "x": self.view(op.x),
            "kernel": self._kernel(constant.encoding),
            "tiles": self.at[op.weight],
            "tile_bytes": self.tiling(op.weight).tile_bytes(constant),
            "exponent": self._exponent(op.weight) + 16 + more_exponent,
            "prepared": self.shapes.prepared(x).get(constant.encoding, 0),
            "groups": x.groups,
            "half_group": self._uses("HALF_GROUP", half_group),
            "panels": self._panels(op),
        }

    def _panels(self, op: ops.Linear) -> Fields | None:
        if not (panels := self.panels.get(op.out)):
            return None
        order = list(self.panels)
        name = order[(order.index(op.out) + 1) % len(order)]
        following, next_op = self.panels[name], self.graph.producers[name]
        assert isinstance(next_op, ops.Linear)
        return {
            "tiles": panels.tiles,
            "each": panels.each,
            "next": self.at[next_op.weight],
            "next_bytes": following.sizes[0] * following.tile_bytes,
        }

    def sharing(self, op: ops.Op, kind: str) -> Fields:
        """The rest of the step's entry, on a board with two cores."""
        if self.placement.request.board.cores.count == 1:
            return {}
        if isinstance(op, ops.Linear | ops.Attention):
            return {"bulk": self.at[op.weight if isinstance(op, ops.Linear) else op.keys.tensor]}
        return {"parts": parts_of(op), "run_parts": parts_of(op) and f"el_{kind}_parts"}

    def _cap(self, cap: Softcap | None) -> Fields | None:
        if not self._uses("SOFTCAP", cap) or cap is None:
            return None
        table = self.at["table.softcap"]
        return {"table": table, "limit": cap.limit, "inverse": cap.inverse, "shift": cap.shift}

    def _cache(self, view: View) -> str:
        return f"&{self.symbols[view.tensor]}.cache"

    def _attention_mask(self, op: ops.CacheReader) -> Fields:
        mask_size = self.graph.constants[op.mask].shape[0] if op.mask else 0
        # No sequence is long enough to tell a longer window from this one.
        window = min(op.window or 0, self.shapes.context)
        return {
            "additive": self._uses("MASK", self._constant(op.mask)),
            "size": mask_size,
            "window": self._uses("WINDOW", window),
            "causal": op.causal,
        }

    @singledispatchmethod
    def step(self, op: ops.Op) -> Step:
        raise NotImplementedError(type(op).__name__)

    @step.register
    def _embed(self, op: ops.Embed) -> Step:
        constant = self.graph.constants[op.weight]
        scale, exponent = split_scale(op.scale)
        first = self.graph.ops[0]
        usual = isinstance(first, ops.Embed) and self.tiling(first.weight) == self.tiling(op.weight)
        stem = "el_embedding" if usual else f"el_{constant.encoding}_embedding"
        self.orders[stem] = self.tiling(op.weight)
        fields = {
            "matrix": self.at[op.weight],
            "order": f"&{stem}_order",
            "tile_bytes": self.tiling(op.weight).tile_bytes(constant),
            "scale": scale,
            "exponent": self._exponent(op.weight) + exponent + 10,
            "format": self._looked_up(constant.format),
            "by_position": self._uses("POSITIONS", op.by_position),
        }
        return self._row_step("embed", op, fields)

    @step.register
    def _embed_sum(self, op: ops.EmbedSum) -> Step:
        constant = self.graph.constants[op.weight]
        fields = {
            "out": self._output(op),
            "matrix": self.at[op.weight],
            "order": "&el_embedding_order",
            "tile_bytes": self.tiling(op.weight).tile_bytes(constant),
            "exponent": self._exponent(op.weight),
            "format": self._looked_up(constant.format),
            "features": op.features,
        }
        return Step("embed_sum", fields, _SMALL_OP_COST * op.width * op.features)

    @step.register
    def _neighbours(self, op: ops.Neighbours) -> Step:
        fields = {"x": self.view(op.x), "dim": op.x.width, "taps": op.taps}
        return self._row_step("neighbours", op, fields)

    @step.register
    def _pool(self, op: ops.Pool) -> Step:
        fields = {"out": self._output(op), "x": self.view(op.x), "bias": self.view(op.bias)}
        return Step("pool", fields, _SMALL_OP_COST * op.width, 1)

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
            "x": _view("EL_HEAD_INPUT_AT", 0, ROW_HEADER) if reads_hidden else self.view(op.x),
            "prepared": [
                {"kernel": self._kernel(each), "start": start} for each, start in prepared
            ],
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
        fields = {"out": self._output(op), "matrix": self._matrix(op), "rows": rows, "tiles": tiles}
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
        if op.shortlist:
            assert SHORTLIST_BLOCK % self.tiling(op.weight).rows == 0
            fields |= {"screen": self.view(op.screen), "shortlist": self.view(op.shortlist)}
        return Step("head", fields, op.width * op.x.width)

    @step.register
    def _shortlist(self, op: ops.Shortlist) -> Step:
        fields = {"x": self.view(op.x), "columns": op.x.width, "count": op.count}
        return self._row_step("shortlist", op, fields)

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
        shape = self.shapes.cache(*op.state)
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
            "history": _view(
                self.at[op.history], self.shapes.state_row(*op.state).stride, ROW_HEADER
            ),
            "weights": self.at[op.weight],
            "exponent": self._exponent(op.weight) + 16,
            "headroom": headroom,
            "taps": op.taps,
        }
        return self._row_step("short_conv", op, fields)

    @step.register
    def _delta(self, op: ops.Delta) -> Step:
        (state,) = op.state
        fields = {
            "out": self._output(op),
            **{name: self.view(getattr(op, name)) for name in ("q", "k", "v", "beta", "step")},
            "rate": self.view(op.rate),
            "memory": _view(self.at[op.memory], self.shapes.state_row(state).stride, ROW_HEADER),
            "work": _view(self.at[work_of(op.out)], self.shapes.delta_work(op).stride, 0),
            "log1p": self.at["table.log1p"],
            "n_heads": op.n_heads,
            "key_share": op.n_heads // op.n_key_heads,
            "key_dim": op.key_dim,
            "value_dim": op.value_dim,
        }
        return Step("delta", fields, _SMALL_OP_COST * op.key_dim * op.value_dim, op.n_heads)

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
        self._uses("SHARED_HEADS", shares_values(self.graph, op))
        work = self.shapes.head_work(op)
        fields = {
            "out": self._output(op),
            "q": self.view(op.q),
            "work": _view(self.at[work_of(op.out)], work.stride, work.start),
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
        units, _ = self.shapes.attention_units(op)
        cost = (op.dim + op.v_dim + _SMALL_OP_COST) * op.n_heads
        return Step("attention", fields, -(-cost // units), units)
