"""The Muon optimiser of Jordan et al., 2024: momentum, with every singular value brought near one.

PyTorch's own works in bfloat16, which is slow on most processors, and on one matrix at a time.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5  # the authors' Newton-Schulz iteration
_ADAM_SIZE = 0.2  # the root mean square of a usual AdamW update, so that the two share a rate


class Muon:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self._alike: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for matrix in matrices:
            self._alike[_wide(matrix).shape].append(matrix)
        self._momenta = {shape: torch.zeros(len(own), *shape) for shape, own in self._alike.items()}

    def step(self, rate: float, decay: float) -> None:
        """Also clears the gradients."""
        a, b, c = _QUINTIC
        for shape, matrices in self._alike.items():
            slopes = torch.stack([_wide(matrix.grad) for matrix in matrices])
            x = slopes.lerp_(self._momenta[shape].lerp_(slopes, 1 - _MOMENTUM), _MOMENTUM)
            x /= x.norm(dim=(1, 2), keepdim=True) + 1e-9
            for _ in range(_ROUNDS):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
            for matrix, update in zip(matrices, x, strict=True):
                weights = _wide(matrix.detach()).mul_(1 - rate * decay)
                weights.sub_(update, alpha=rate * _ADAM_SIZE * shape[1] ** 0.5)
                matrix.grad = None


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if len(matrix) > matrix.shape[1] else matrix
