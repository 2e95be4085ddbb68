"""Backpropagation through a graph's float form, in numpy, so that no effort needs torch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph import Graph, ops
from edgellm.graph.numerics import Floats, Ints
from edgellm.graph.ops import Op, Rows, View
from edgellm.graph.ops.attention import grouped_matmul
from edgellm.graph.ops.base import merge_heads, split_heads
from edgellm.graph.tables import sigmoid
from edgellm.quant.algebra import NUMPY, Algebra, AlgebraPass
from edgellm.simulator.reference import FloatPass

Real = Callable[[str], NDArray[Any]]
# Sees each use of a matrix, with the gradient of its product, or of the rows that Embed looks up.
Visitor = Callable[[ops.Linear | ops.Embed, Floats], None]
Watcher = Callable[[ops.Store, Floats], None]  # sees the gradient of each cache

_DIFFERENCE = np.float32(1 / 128)  # half the span over which an activation's slope is taken


def whole_rows(graph: Graph, tokens: Ints) -> Rows:
    """Whole sequences [batch, rows]. A model that is not causal reads each as one packed state."""
    return Rows(tokens, 0, None if graph.causal else np.zeros(tokens.shape[-1], np.int64))


class Tape(AlgebraPass):
    """A float run of whole sequences [batch, rows] that keeps what `backward` needs.

    It may run only the ops in `span`, from the `tensors` that the earlier ones left.
    """

    def __init__(
        self,
        graph: Graph,
        tokens: Ints,
        real: Real,
        span: slice = slice(None),
        tensors: Mapping[str, Floats] | None = None,
        algebra: Algebra = NUMPY,
    ) -> None:
        super().__init__(graph, whole_rows(graph, tokens), {}, real)
        self.algebra, self.ops = algebra, graph.ops[span]
        self.tensors |= tensors or {}
        self.attention: dict[str, Floats] = {}
        self.pending: dict[str, Floats] = {}  # the gradients of tensors that `backward` has to pass
        self.vector_gradients: dict[str, Floats] = {}  # of norm weights and biases
        for op in self.ops:
            self.tensors[op.out] = self.execute(op)

    @property
    def logits(self) -> Floats:
        return self.tensors[self.graph.logits.out]

    def execute(self, op: Op) -> Any:
        if not isinstance(op, ops.Attention):
            return super().execute(op)
        result, self.attention[op.out] = op.attend_float(self)
        return result

    def backward(self, gradient: Floats, visit: Visitor) -> None:
        """From the gradient of the logits. It uses the tape up."""
        self.pass_back({self.graph.logits.out: gradient}, visit)

    def pass_back(
        self, gradients: dict[str, Floats], visit: Visitor, watch: Watcher | None = None
    ) -> dict[str, Floats]:
        """From the gradients of what the later ops read, to those of what the earlier ones left."""
        self.visit, self.pending = visit, gradients
        for op in reversed(self.ops):
            if op.out in self.pending:  # nothing flows back through an indexer's choice
                if watch and isinstance(op, ops.Store):
                    watch(op, self.pending[op.out])
                _backward(op, self, self.pending.pop(op.out))
            del self.tensors[op.out]
        # The visitor refers to the tape: a cycle that would keep each step's weights in memory.
        del self.visit
        return self.pending

    def add(self, view: View, gradient: Floats) -> None:
        """Adds to the gradient of some leading or inner columns of a tensor."""
        name = view.tensor
        if name not in self.tensors:
            self.add_to_vector(name, gradient)
        elif gradient.shape == self.tensors[name].shape:
            self.pending[name] = self.pending[name] + gradient if name in self.pending else gradient
        else:
            if name not in self.pending:
                self.pending[name] = np.zeros(self.tensors[name].shape, np.float32)
            self.pending[name][..., view.start : view.start + gradient.shape[-1]] += gradient

    def add_matrix_gradient(self, op: ops.Linear | ops.Embed, gradient: Floats, to: Floats) -> None:
        """From what a `Visitor` sees."""
        if isinstance(op, ops.Embed):
            np.add.at(to, op.indices(self.rows), gradient)
            return
        shape = self.rows.tokens.size, op.blocks, -1
        x = self.output(op.x.tensor).reshape(shape).swapaxes(0, 1)
        to += (gradient.reshape(shape).transpose(1, 2, 0) @ x).reshape(to.shape)

    def add_to_vector(self, name: str, gradient: Floats) -> None:
        total = gradient.reshape(-1, gradient.shape[-1]).sum(axis=0)
        self.vector_gradients[name] = self.vector_gradients.get(name, 0) + total


@singledispatch
def _backward(op: Op, tape: Tape, gradient: Floats) -> None:
    raise NotImplementedError(type(op).__name__)


@_backward.register
def _embed(op: ops.Embed, tape: Tape, gradient: Floats) -> None:
    tape.visit(op, gradient * np.float32(op.scale))


@_backward.register
def _quantize(op: ops.Quantize, tape: Tape, gradient: Floats) -> None:
    tape.add(op.x, gradient)


@_backward.register
def _linear(op: ops.Linear, tape: Tape, gradient: Floats) -> None:
    tape.visit(op, gradient)
    weight = tape.real(op.weight)
    if op.blocks == 1:
        result = tape.algebra.matmul(gradient.reshape(-1, op.width), weight)
    else:
        by_block = gradient.reshape(-1, op.blocks, op.width // op.blocks).swapaxes(0, 1)
        result = (by_block @ weight.reshape(op.blocks, -1, weight.shape[1])).swapaxes(0, 1)
    tape.add(op.x, result.reshape(*gradient.shape[:-1], -1))


@_backward.register
def _head(op: ops.Head, tape: Tape, gradient: Floats) -> None:
    if op.softcap:
        gradient = gradient * (1 - (tape.logits / op.softcap) ** 2)
    _linear(op, tape, gradient if op.scale == 1 else gradient * np.float32(op.scale))


@_backward.register
def _add(op: ops.Add, tape: Tape, gradient: Floats) -> None:
    tape.add(op.a, gradient)
    tape.add(op.b, gradient.copy())


@_backward.register
def _join(op: ops.Join, tape: Tape, gradient: Floats) -> None:
    a, b = np.split(split_heads(gradient, op.n_heads), [op.a.width // op.n_heads], axis=-1)
    tape.add(op.a, merge_heads(a))
    tape.add(op.b, b.sum(axis=-2) if op.shared else merge_heads(b))


@_backward.register
def _norm(op: ops.Norm, tape: Tape, gradient: Floats) -> None:
    x, gradient = split_heads(tape.read(op.x), op.n_heads), split_heads(gradient, op.n_heads)
    if op.center:
        x = x - x.mean(axis=-1, keepdims=True)
    inverse = 1 / np.sqrt(np.vecdot(x, x)[..., None] / op.size + np.float32(op.eps))
    unit = x * inverse
    tape.add_to_vector(op.weight, gradient * unit)
    gradient = gradient * tape.real(op.weight)
    gradient -= unit * (np.vecdot(gradient, unit)[..., None] / op.size)
    if op.center:
        gradient -= gradient.mean(axis=-1, keepdims=True)
    tape.add(op.x, merge_heads(gradient * inverse))


@_backward.register
def _rope(op: ops.Rope, tape: Tape, gradient: Floats) -> None:
    """The transpose of a rotation is the opposite rotation."""
    opposite = FloatPass(tape.graph, tape.rows, {}, lambda name: -tape.real(name))
    opposite.tensors[op.out] = gradient
    tape.add(op.x, replace(op, x=op.view).run_float(opposite))


@_backward.register
def _gate(op: ops.Gate, tape: Tape, gradient: Floats) -> None:
    x = tape.read(op.x)
    above, below = op.activate_float(x + _DIFFERENCE), op.activate_float(x - _DIFFERENCE)
    if op.other:
        tape.add(op.other, gradient * (above + below) * np.float32(0.5))
        gradient = gradient * tape.read(op.other)
    gradient = gradient * (above - below) * (0.5 / _DIFFERENCE)
    tape.add(op.x, split_heads(gradient, op.x.width).sum(axis=-1) if op.repeat > 1 else gradient)


@_backward.register
def _short_conv(op: ops.ShortConv, tape: Tape, gradient: Floats) -> None:
    weight, n_rows = tape.real(op.weight), gradient.shape[1]
    padded = np.pad(gradient, [(0, 0), (0, op.taps - 1), (0, 0)])
    taps = [padded[:, k : k + n_rows] * weight[-1 - k] for k in range(op.taps)]
    tape.add(op.x, np.sum(taps, axis=0))


@_backward.register
def _delta(op: ops.Delta, tape: Tape, gradient: Floats) -> None:
    """Runs forward again for each token's decayed state, and then back through the tokens."""

    def outer(left: Floats, right: Floats) -> Floats:
        return left[..., None] * right[..., None, :]

    def over_values(left: Floats, matrix: Floats) -> Floats:
        return (left[..., None, :] @ matrix)[..., 0, :]

    operands = [x.swapaxes(0, 1) for x in op.float_operands(tape)]  # by token first
    (q, k, v, beta, decay), gradient = operands, split_heads(gradient, op.n_heads).swapaxes(0, 1)
    dq, dk, dv, d_beta, d_log_decay = (np.empty_like(x) for x in operands)
    memory, history = 0 * outer(v[0], k[0]), []
    for t in range(len(v)):
        decayed = memory * decay[t][..., None]
        lack = v[t] - np.vecdot(decayed, k[t][..., None, :])
        memory = decayed + outer(beta[t] * lack, k[t])
        dq[t] = over_values(gradient[t], memory)
        history.append((decayed, lack))
    back = np.zeros_like(memory)
    for t in reversed(range(len(v))):
        decayed, lack = history.pop()
        back += outer(gradient[t], q[t])
        d_change = np.vecdot(back, k[t][..., None, :])
        d_beta[t], dv[t] = np.vecdot(d_change, lack)[..., None], beta[t] * d_change
        dk[t] = over_values(beta[t] * lack, back) - over_values(dv[t], decayed)
        back -= outer(dv[t], k[t])
        d_log_decay[t] = np.vecdot(back, decayed).sum(axis=-1, keepdims=True)
        back *= decay[t][..., None]
    for view, shared in (op.q, dq), (op.k, dk):
        by_key_head = shared.reshape(*shared.shape[:2], op.n_key_heads, -1, op.key_dim)
        tape.add(view, merge_heads(by_key_head.sum(axis=3).swapaxes(0, 1)))
    tape.add(op.v, merge_heads(dv.swapaxes(0, 1)))
    tape.add(op.beta, merge_heads(d_beta.swapaxes(0, 1)))
    slope = -tape.read(op.rate) * sigmoid(tape.read(op.step))
    tape.add(op.step, merge_heads(d_log_decay.swapaxes(0, 1)) * slope)


@_backward.register
def _store(op: ops.Store, tape: Tape, gradient: Floats) -> None:
    tape.add(op.x, merge_heads(gradient.swapaxes(1, 2)))


@_backward.register
def _attention(op: ops.Attention, tape: Tape, gradient: Floats) -> None:
    def by_head(x: Floats) -> Floats:
        return split_heads(x, op.n_heads).swapaxes(1, 2)

    def over_rows(left: Floats, right: Floats, n_heads: int) -> Floats:
        """left.T @ right, summed over the heads that share one of `n_heads`."""
        left, right = (x.reshape(len(x), n_heads, -1, x.shape[-1]) for x in (left, right))
        return left.swapaxes(2, 3) @ right

    weights, gradient = tape.attention.pop(op.out), by_head(gradient)
    keys, values = tape.output(op.keys.tensor), tape.output(op.values.tensor)[..., : op.v_dim]
    tape.add(op.values, over_rows(weights, gradient, values.shape[1]))
    scores = grouped_matmul(gradient, values.swapaxes(2, 3))
    scores -= np.vecdot(gradient, by_head(tape.output(op.out)))[..., None]
    scores *= weights
    q, scale = by_head(tape.read(op.q)), np.float32(op.scale)
    if op.softcap:
        scores *= 1 - np.tanh(grouped_matmul(q, keys.swapaxes(2, 3)) * (scale / op.softcap)) ** 2
    tape.add(op.q, merge_heads(grouped_matmul(scores, keys).swapaxes(1, 2)) * scale)
    tape.add(op.keys, over_rows(scores, q, keys.shape[1]) * scale)
