"""What every op has, and what it may ask of the run that executes it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.constants import Fixed, Matrix
from edgellm.graph.numerics import Block, Floats, Ints, checksum


@dataclass(frozen=True)
class View:
    """Some columns of a tensor with one row per token, or of a constant that every token reads."""

    tensor: str
    width: int
    start: int = 0

    def part(self, start: int, width: int) -> "View":
        return View(self.tensor, width, self.start + start)


@dataclass(frozen=True)
class Rows:
    """The tokens of one pass."""

    tokens: Ints  # [rows], or [batch, rows] in a float run
    first: int  # the position of row 0
    parts: Ints | None = None  # under the set mask: 0 for a state row, else its question's number
    features: Ints | None = None  # for an encoder: `tokens`, with one more axis for a word's ids

    @property
    def end(self) -> int:
        return self.first + self.tokens.shape[-1]

    @property
    def positions(self) -> Ints:
        return np.arange(self.first, self.end)


@dataclass(frozen=True)
class State:
    """What an op keeps from one token to the next. Its exact form leaves it in `env.state[name]`.

    A ring has an entry of `shape`, [heads, dim], for each position, and is a `Cached`. Fixed state
    is `shape`, [rows, width], at any position, and is a `Block`.
    """

    name: str
    kind: Literal["ring", "fixed"]
    shape: tuple[int, int]
    type: Literal["int8", "int16", "row"]  # a row is block floating point, like an activation
    window: int | None = None  # how many of a ring's entries are still read; None is all


class FloatEnv(Protocol):
    """Tensors are float32 [batch, rows, width]."""

    rows: Rows
    state: dict[str, Any]

    def read(self, view: View) -> Floats: ...
    def output(self, name: str) -> Any: ...
    def real(self, name: str) -> NDArray[Any]: ...


class ExactEnv(Protocol):
    rows: Rows
    state: dict[str, Any]

    def read(self, view: View) -> Block: ...
    def output(self, name: str) -> Any: ...
    def fixed(self, name: str) -> Fixed: ...
    def ints(self, name: str) -> Ints: ...
    def square(self, name: str) -> Ints: ...
    def matrix(self, name: str) -> Matrix: ...
    def multiply(self, name: str, activations: Ints) -> Ints:
        """The exact sums of [rows, columns] activations against a matrix's integers."""
        ...


@dataclass(frozen=True, kw_only=True)
class Op:
    """One step. It writes the tensor `out`, whose name also names the step."""

    out: str
    width: int

    @property
    def view(self) -> View:
        return View(self.out, self.width)

    @property
    def state(self) -> tuple[State, ...]:
        return ()

    def inputs(self) -> Iterator[str]:
        """The tensors that it reads."""
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), View):
                yield value.tensor

    def run_float(self, env: FloatEnv) -> Any:
        raise NotImplementedError

    def run_exact(self, env: ExactEnv) -> Any:
        raise NotImplementedError

    def trace(self, result: Any) -> int:
        """The checksum that the device gives for this step's last row."""
        return (checksum(result.mantissas[-1]) + int(result.exponents[-1])) % 2**32


def split_heads(values: NDArray[Any], n_heads: int) -> NDArray[Any]:
    return values.reshape(*values.shape[:-1], n_heads, -1)


def merge_heads(values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(*values.shape[:-2], -1)
