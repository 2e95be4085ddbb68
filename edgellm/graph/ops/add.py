"""The ops that bring two rows onto one exponent: their sum, and their heads side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.numerics import Block, Floats, align
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, View, merge_heads, split_heads


@dataclass(frozen=True, kw_only=True)
class Add(Op):
    """a + b. A bias is a constant b."""

    a: View
    b: View

    def run_float(self, env: FloatEnv) -> Floats:
        return env.read(self.a) + env.read(self.b)

    def run_exact(self, env: ExactEnv) -> Block:
        (a, b), exponents = align([env.read(self.a), env.read(self.b)], headroom=1)
        return Block(a + b, exponents)


@dataclass(frozen=True, kw_only=True)
class Join(Op):
    """Each head of a, followed by its head of b, or by all of b if that is `shared`."""

    a: View
    b: View
    n_heads: int
    shared: bool = False

    def _join(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        a, b = split_heads(a, self.n_heads), split_heads(b, 1 if self.shared else self.n_heads)
        b = np.broadcast_to(b, (*a.shape[:-1], b.shape[-1]))
        return merge_heads(np.concatenate([a, b], axis=-1))

    def run_float(self, env: FloatEnv) -> Floats:
        return self._join(env.read(self.a), env.read(self.b))

    def run_exact(self, env: ExactEnv) -> Block:
        (a, b), exponents = align([env.read(self.a), env.read(self.b)], headroom=0)
        return Block(self._join(a, b), exponents)
