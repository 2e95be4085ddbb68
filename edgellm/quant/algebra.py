"""The large products of calibration: in numpy, or on a GPU through torch."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgellm.errors import InputError
from edgellm.graph import ops
from edgellm.graph.numerics import Floats
from edgellm.graph.ops import Op
from edgellm.progress import Progress
from edgellm.simulator.reference import FloatPass

_BLOCK = 512
_GPU_WEIGHTS = 1 << 25  # a smaller model is done about as soon as torch has started


class Algebra:
    def matmul(self, left: Floats, right: Floats) -> Floats:
        return left @ right

    def add_gram(self, total: Floats, x: Floats) -> None:
        """Adds x.T @ x to a symmetric matrix, with about half the products."""
        for first in range(0, len(total), _BLOCK):
            own, end = slice(first, first + _BLOCK), first + _BLOCK
            strip = self.matmul(x[:, own].T, x[:, :end])
            total[own, :end] += strip
            total[:first, own] += strip[:, :first].T

    def cholesky(self, matrix: Floats) -> Floats:
        """The lower root, in place. numpy's would take it in float64, in three more copies."""
        for first in range(0, len(matrix), _BLOCK):
            own, end = slice(first, first + _BLOCK), first + _BLOCK
            if first:
                matrix[first:, own] -= self.matmul(matrix[first:, :first], matrix[own, :first].T)
            matrix[own, own], matrix[own, end:] = np.linalg.cholesky(matrix[own, own]), 0
            if end < len(matrix):
                inverse = np.linalg.inv(matrix[own, own])
                matrix[end:, own] = self.matmul(matrix[end:, own], inverse.T)
        return matrix


class TorchAlgebra(Algebra):
    def __init__(self, device: str) -> None:
        self.torch, self.device = import_module("torch"), device

    def matmul(self, left: Floats, right: Floats) -> Floats:
        return (self._upload(left) @ self._upload(right)).cpu().numpy()

    def add_gram(self, total: Floats, x: Floats) -> None:
        rows = self._upload(x)
        total += (rows.T @ rows).cpu().numpy()

    def _upload(self, x: Floats) -> Any:
        return self.torch.from_numpy(np.require(x, np.float32, "W")).to(self.device)


NUMPY = Algebra()


def choose_algebra(n_weights: int, progress: Progress) -> Algebra:
    """A GPU that torch finds, unless EDGELLM_CALIBRATE_ON names numpy or a device of torch's."""
    name = os.environ.get("EDGELLM_CALIBRATE_ON")
    if not name and n_weights >= _GPU_WEIGHTS and find_spec("torch"):
        torch = import_module("torch")
        name = "cuda" if torch.cuda.is_available() else "mps" * torch.backends.mps.is_available()
    if not name or name == "numpy":
        return NUMPY
    try:
        algebra = TorchAlgebra(name)
        algebra.matmul(*np.ones((2, 2, 2), np.float32))
    except (ImportError, RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"torch cannot calibrate on {name!r}: {reason}. Set EDGELLM_CALIBRATE_ON to numpy, or "
            "to another of torch's devices."
        ) from None
    progress.note(f"Calibrating on {name}, through torch. EDGELLM_CALIBRATE_ON chooses another.")
    return algebra


class AlgebraPass(FloatPass):
    """A float pass whose plain matrix products go through an `Algebra`."""

    algebra = NUMPY

    def execute(self, op: Op) -> Any:
        if type(op) is not ops.Linear or op.blocks > 1:
            return op.run_float(self)
        x = self.output(op.x.tensor)
        product = self.algebra.matmul(x.reshape(-1, x.shape[-1]), self.real(op.weight).T)
        return product.reshape(*x.shape[:-1], -1)
