"""Runs the float model forward and back, a layer at a time, to see where errors would hurt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.numerics import Floats, Ints
from edgellm.progress import Advance
from edgellm.quant.algebra import NUMPY, Algebra, AlgebraPass
from edgellm.quant.checkpoint import Arrays
from edgellm.quant.gradients import Real, Tape, whole_rows
from edgellm.quant.grid import reciprocal
from edgellm.quant.hessian import Hessian, fisher_probe, tempered
from edgellm.quant.slices import WeightSlice, by_constant
from edgellm.quant.spill import Spill

_MAX_COUPLED_ROWS = 1024  # above this only G's diagonal is kept
_LOUD_DIRECTIONS = 64
_LEAST_RESIDUE = 0.02  # of a column's cost, however well the others predict it


@dataclass
class Survey:
    """By the name of each slice, and of each cache."""

    # H is whole only where rounding with feedback needs it and cannot measure it on the way.
    hessians: dict[str, Hessian] = field(default_factory=dict)
    # What an error in each column will cost, once the rounding has made up for what it can.
    columns: dict[str, Floats] = field(default_factory=dict)
    tokens: dict[str, Floats] = field(default_factory=dict)  # each one's squared gradient
    caches: dict[str, Floats] = field(default_factory=dict)  # [2, heads, dim]: power, and cost

    def as_arrays(self) -> Arrays:
        kinds = {
            "inputs": {name: each.inputs for name, each in self.hessians.items()},
            "outputs": {name: each.outputs for name, each in self.hessians.items()},
        } | {kind: getattr(self, kind) for kind in ("columns", "tokens", "caches")}
        return {f"{kind}/{name}": x for kind, own in kinds.items() for name, x in own.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Survey":
        def of(kind: str) -> dict[str, Floats]:
            prefix = f"{kind}/"
            return {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}

        hessians = {name: Hessian(x, arrays[f"outputs/{name}"]) for name, x in of("inputs").items()}
        return cls(hessians, of("columns"), of("tokens"), of("caches"))

    def absorb(self, other: "Survey", share: float) -> None:
        """Gives that share of the say to another kind of text.

        A model can be ten times as sensitive on a chat's preamble as on prose. That should not
        decide for all text, so the other's costs are first brought to the level of these.
        """
        ratios = [
            each.column_weights.sum() / total
            for name, each in self.hessians.items()
            if (total := other.hessians[name].column_weights.sum())
        ]
        level = np.float32(np.median(ratios) if ratios else 1)

        def blend(own: Floats, new: Floats, scale: Any = level) -> None:
            own += np.float32(share) * (new * scale - own)

        for name, hessian in self.hessians.items():
            blend(hessian.inputs, other.hessians[name].inputs)
            blend(hessian.outputs, other.hessians[name].outputs, 1)
            blend(self.columns[name], other.columns[name])
        for name, powers in self.tokens.items():
            self.tokens[name] = np.concatenate([powers, other.tokens[name] * level])
        for name, (power, cost) in self.caches.items():
            blend(power, other.caches[name][0], 1)
            blend(cost, other.caches[name][1])


def single_uses(graph: Graph) -> dict[str, tuple[int, ops.Linear]]:
    """The matrices that have one input and one use, each with that op and its index."""
    uses = Counter(op.weight for op in graph.ops if isinstance(op, ops.Linear | ops.Embed))
    return {
        op.weight: (index, op)
        for index, op in enumerate(graph.ops)
        if isinstance(op, ops.Linear) and op.blocks == 1 and uses[op.weight] == 1
    }


def layer_spans(graph: Graph) -> Iterator[slice]:
    """The ops before the layers, those of each layer, and those after them."""
    first = 0
    for _, run in groupby(op.out.split(".")[1] if "layers." in op.out else "" for op in graph.ops):
        yield slice(first, first := first + len(list(run)))


def take_survey(
    graph: Graph,
    slices: list[WeightSlice],
    batches: Sequence[Ints],
    rng: np.random.Generator,
    advance: Advance,
    feedback: bool,
    algebra: Algebra = NUMPY,
) -> Survey:
    """From batches [samples, length]. `feedback` says whether the rounding will have it."""
    totals, spans = _Totals(graph, slices, feedback, algebra), list(layer_spans(graph))
    pace = 1 / (3 * len(spans) - 1)  # the way back runs each layer again
    flows: list[dict[str, Floats]] = [{} for _ in batches]  # tensors, and later their gradients

    def forward(span: slice) -> None:
        real = _loader(graph)
        for number, tokens in enumerate(batches):
            work = AlgebraPass(graph, whole_rows(graph, tokens), {}, real)
            work.algebra, work.tensors = algebra, flows[number]
            work.run(span.start, span.stop)
            entering[span.stop, number] = work.tensors
            advance(pace * tokens.size)

    def back(span: slice) -> None:
        real = _loader(graph)
        for number, tokens in enumerate(batches):
            tensors = entering[span.start, number] if span.start else {}
            tape = Tape(graph, tokens, real, span, tensors, algebra)
            if span is spans[-1]:
                flows[number] = {graph.logits.out: fisher_probe(tape.logits, rng)}
            visit, watch = partial(totals.visit, tape), partial(totals.watch, tape)
            flows[number] = tape.pass_back(flows[number], visit, watch)
            advance(2 * pace * tokens.size)

    with Spill() as entering:
        for span in spans[:-1]:
            forward(span)
        for span in reversed(spans):
            back(span)
    return totals.survey(sum(tokens.size for tokens in batches))


def _loader(graph: Graph) -> Real:
    return cache(lambda name: graph.reals[name]())


class _Totals:
    def __init__(
        self, graph: Graph, slices: list[WeightSlice], feedback: bool, algebra: Algebra
    ) -> None:
        self.stacks, self.algebra = by_constant(slices), algebra
        self.single = single_uses(graph)
        self.parts = {
            part.name: _SliceTotals(part, feedback, part.constant not in self.single)
            for part in slices
        }
        self.tokens: dict[str, list[Floats]] = {}
        self.caches: dict[str, Floats] = {}

    def visit(self, tape: Tape, op: ops.Linear | ops.Embed, gradient: Floats) -> None:
        gradient, stack = gradient.reshape(-1, op.width), self.stacks[op.weight]
        if isinstance(op, ops.Embed):  # an error in a row reaches the model directly
            total, powers = self.parts[stack[0].name], np.vecdot(gradient, gradient)
            total.add_inputs(gradient * np.sqrt(reciprocal(powers))[:, None], powers, self.algebra)
            counts = np.bincount(op.indices(tape.rows).ravel(), minlength=len(total.outputs))
            total.outputs += counts.astype(np.float32)
            return
        x = tape.output(op.x.tensor).reshape(len(gradient), op.blocks, -1)
        for part in stack:
            total, own = self.parts[part.name], gradient[:, part.rows]
            powers = np.vecdot(own, own)
            total.add_inputs(x[:, part.block], powers, self.algebra)
            total.add_outputs(own, powers, self.algebra)
            if op.weight in self.single:
                self.tokens.setdefault(part.name, []).append(powers)

    def watch(self, tape: Tape, op: ops.Store, gradient: Floats) -> None:
        pair = np.stack([np.square(x).sum(axis=(0, 2)) for x in (tape.output(op.out), gradient)])
        self.caches[op.out] = self.caches.get(op.out, 0) + pair

    def survey(self, n_tokens: int) -> Survey:
        survey = Survey(
            caches={name: pair / np.float32(n_tokens) for name, pair in self.caches.items()}
        )
        for name, total in self.parts.items():
            survey.columns[name] = total.column_costs() / np.float32(n_tokens)
            total.outputs /= Hessian(total.inputs, total.outputs).row_weights.sum() or 1
            survey.hessians[name] = Hessian(total.inputs / np.float32(n_tokens), total.outputs)
            powers = self.tokens.get(name)  # none flow back through an indexer's choice
            survey.tokens[name] = np.concatenate(powers or [np.zeros(n_tokens, np.float32)])
        return survey


class _SliceTotals:
    def __init__(self, part: WeightSlice, feedback: bool, is_shared: bool) -> None:
        rows, columns = part.shape
        is_table = part.tensor.endswith(("embed.weight", "head.weight"))
        coupled = feedback and rows <= _MAX_COUPLED_ROWS and not is_table
        self.outputs = np.zeros((rows,) * (1 + coupled), np.float32)
        self.inputs = np.zeros((columns,) * (1 + (feedback and is_shared)), np.float32)
        self.powers = np.zeros(columns, np.float32)
        # H times some random vectors, which holds its loud directions.
        self.sketch = np.zeros((columns, feedback * min(_LOUD_DIRECTIONS, columns // 4)))

    def add_inputs(self, x: Floats, powers: Floats, algebra: Algebra) -> None:
        own = powers @ np.square(x)
        self.powers += own
        if self.sketch.size:
            probes = _probes(*self.sketch.shape)
            self.sketch += x.T @ ((x @ probes) * powers[:, None])
        if self.inputs.ndim == 1:
            self.inputs += own
        else:
            algebra.add_gram(self.inputs, x * _evened(powers, np.sqrt(powers)))

    def add_outputs(self, gradient: Floats, powers: Floats, algebra: Algebra) -> None:
        gradient = gradient * _evened(powers, np.sign(powers))
        if self.outputs.ndim == 1:
            self.outputs += np.einsum("tr,tr->r", gradient, gradient)
        else:
            algebra.add_gram(self.outputs, gradient)

    def column_costs(self) -> Floats:
        """With feedback, what is left of each column once the others have predicted it.

        That is 1 / diag(H^-1), for an H of the sketch's loud directions plus a diagonal.
        """
        if not self.sketch.any() or not np.isfinite(self.sketch).all():
            return self.powers
        core = _probes(*self.sketch.shape).T @ self.sketch
        values, vectors = np.linalg.eigh((core + core.T) / 2)
        loud = self.sketch @ (vectors / np.sqrt(np.maximum(values, values.max() * 1e-6)))
        rest = np.maximum(self.powers - np.vecdot(loud, loud), _LEAST_RESIDUE * self.powers)
        rest += 1e-6 * np.median(rest) + 1e-12 * rest.max()
        loud /= np.sqrt(rest)[:, None]
        inner = np.linalg.inv(np.eye(loud.shape[1]) + loud.T @ loud)
        left = np.maximum(1 - np.vecdot(loud @ inner, loud), 1e-6)
        return np.minimum(rest / left, self.powers).astype(np.float32)


def _evened(powers: Floats, factors: Floats) -> Floats:
    """[tokens, 1]: the factors, changed so that the tokens have their tempered shares."""
    weights = tempered(powers)
    weights *= powers.sum() / (weights.sum() or 1)
    return (factors * np.sqrt(weights * reciprocal(powers)))[:, None]


@cache
def _probes(columns: int, count: int) -> Floats:
    return np.random.default_rng(0).standard_normal((columns, count), np.float32)
