"""Trains the rounded model to give the float model's probabilities.

The forward pass uses the matrices exactly as the device will store them. Gradients pass straight
through the rounding, to a real-valued copy of each level and scale.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.constants import Constant, Matrix
from edgellm.graph.numerics import GROUP, Floats, Ints
from edgellm.graph.tables import Reals
from edgellm.quant.checkpoint import Arrays
from edgellm.quant.gradients import Real, Tape, whole_rows
from edgellm.quant.grid import ROW_SCALE_LIMIT, Grid, pad_columns
from edgellm.quant.hessian import softmax
from edgellm.simulator.reference import FloatPass

# Adam moves a parameter by about its rate at each step. Noise makes that a random walk, so in runs
# longer than _RATE_STEPS the rates fall with the root of the length.
_RATE_STEPS = 100
_LEVEL_RATE = 0.02
_SUB_SCALE_RATE = 0.002  # as a share of the sub-scale
_GAIN_RATE = 0.005  # as a share of a row's scale or a norm's weight, times the root of the width
_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP = 0.03  # the share of the steps over which the rates rise. They then fall to zero


class _Adam:
    def __init__(self, value: Floats, rate: Reals | float) -> None:
        self.state = np.stack([value, 0 * value, 0 * value], dtype=np.float32)
        self.value, self.mean, self.power = self.state
        self.rate = rate

    def update(self, gradient: Floats, pace: float) -> None:
        self.mean += (1 - _MOMENTUM) * (gradient - self.mean)
        self.power += (1 - _MEMORY) * (gradient * gradient - self.power)
        self.value -= self.mean / (np.sqrt(self.power) + 1e-18) * (self.rate * pace)


def _gain(values: Floats, width: int) -> _Adam:
    return _Adam(values, np.abs(values) * (_GAIN_RATE / math.sqrt(width)))


class _Rows:
    """A matrix of which only the row scales are trained."""

    def __init__(self, matrix: Matrix, constant: Constant) -> None:
        self.start, self.format, self.columns = matrix, constant.format, constant.shape[1]
        self.rows = _gain(matrix.row_scales.astype(np.float32), self.columns)
        self.parameters = [self.rows]

    def grid(self) -> Grid:
        scales = np.clip(np.rint(self.rows.value), 0, ROW_SCALE_LIMIT)
        return Grid(scales, self.start.exponent, self.format, self.columns)

    def matrix(self) -> Matrix:
        return self.grid().matrix(self.start.values, self.start.sub_scales)

    def update(self, gradient: Floats, weight: Floats, pace: float) -> None:
        self.rows.update(np.vecdot(gradient, weight), pace)


class _Levels(_Rows):
    """A matrix whose levels [rows, groups, 32] and sub-scales are trained too."""

    def __init__(self, matrix: Matrix, constant: Constant) -> None:
        super().__init__(matrix, constant)
        assert matrix.sub_scales is not None
        steps = matrix.sub_scales.astype(np.float32)[..., None]
        levels = matrix.values.reshape(len(steps), -1, GROUP).astype(np.float32)
        self.levels = _Adam(levels, _LEVEL_RATE)
        self.steps = _Adam(steps, np.abs(steps) * _SUB_SCALE_RATE)
        self.parameters += [self.levels, self.steps]

    def matrix(self) -> Matrix:
        levels, grid = np.rint(self.levels.value), self.grid()
        return grid.matrix(
            levels.reshape(len(levels), -1), grid.sub_scales(self.steps.value[..., 0])
        )

    def update(self, gradient: Floats, weight: Floats, pace: float) -> None:
        super().update(gradient, weight, pace)
        levels, (low, high) = self.levels.value, self.format.bounds
        gradient = pad_columns(gradient).reshape(levels.shape)
        step_gradient = np.vecdot(gradient, np.rint(levels))[..., None]
        self.levels.update(gradient * np.sign(self.steps.value), pace)
        self.steps.update(step_gradient, pace)
        np.clip(levels, low - 0.49, high + 0.49, out=levels)


class Student:
    """A rounded model in training. Without `train_levels`, only scales and norms change."""

    def __init__(
        self, graph: Graph, real: Real, matrices: Mapping[str, Matrix], train_levels: bool
    ) -> None:
        self.graph, self.real, self.steps_done = graph, real, 0
        self._matrices: dict[str, _Rows] = {}
        for name, matrix in matrices.items():
            constant = graph.constants[name]
            kind = _Levels if train_levels and constant.format.has_sub_scales else _Rows
            self._matrices[name] = kind(matrix, constant)
        norms = [op for op in graph.ops if isinstance(op, ops.Norm)]
        self._norms = {op.weight: _gain(real(op.weight), op.size) for op in norms}

    def matrices(self) -> dict[str, Matrix]:
        return {name: trained.matrix() for name, trained in self._matrices.items()}

    def norms(self) -> dict[str, Floats]:
        return {name: norm.value.copy() for name, norm in self._norms.items()}

    def divergence(self, tokens: Ints) -> float:
        """The mean KL on some sequences."""
        weights = self._weights()
        wanted = self._probabilities(tokens, self.real)
        got = self._probabilities(tokens, lambda name: self._load(name, weights))
        return float(np.vecdot(wanted, np.log(wanted / got)).mean())

    def step(self, tokens: Ints, total_steps: int) -> None:
        weights = self._weights()
        gradients = {name: np.zeros_like(weights[name]) for name in self._matrices}

        def visit(op: ops.Linear | ops.Embed, gradient: Floats) -> None:
            tape.add_matrix_gradient(op, gradient, gradients[op.weight])

        wanted = self._probabilities(tokens, self.real)
        tape = Tape(self.graph, tokens, lambda name: self._load(name, weights))
        tape.backward(softmax(tape.logits) - wanted, visit)

        self.steps_done = done = self.steps_done + 1
        pace = min(done / total_steps / _WARM_UP, 1 - (done - 1) / total_steps)
        pace *= math.sqrt(min(_RATE_STEPS / total_steps, 1))
        pace *= math.sqrt(1 - _MEMORY**done) / (1 - _MOMENTUM**done)
        for name, trained in self._matrices.items():
            trained.update(gradients[name], weights[name], pace)
        for name, gradient in tape.vector_gradients.items():
            if name in self._norms:
                self._norms[name].update(gradient, pace)

    def state(self) -> Arrays:
        arrays = {str(number): adam.state for number, adam in enumerate(self._parameters())}
        return arrays | {"steps_done": np.array(self.steps_done)}

    def restore(self, state: Arrays) -> None:
        self.steps_done = int(state["steps_done"])
        for number, adam in enumerate(self._parameters()):
            adam.state[...] = state[str(number)]

    def _parameters(self) -> Iterator[_Adam]:
        for trained in self._matrices.values():
            yield from trained.parameters
        yield from self._norms.values()

    def _weights(self) -> dict[str, Floats]:
        matrices = self._matrices.items()
        return self.norms() | {name: m.matrix().to_float(m.columns) for name, m in matrices}

    def _load(self, name: str, weights: dict[str, Floats]) -> Floats:
        return weights[name] if name in weights else self.real(name)

    def _probabilities(self, tokens: Ints, real: Real) -> Floats:
        work = FloatPass(self.graph, whole_rows(self.graph, tokens), {}, real)
        return softmax(work.run(0, len(self.graph.ops)))
