"""The key and value caches, and which of their entries a query may read."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.numerics import (
    INT32_MAX,
    Floats,
    Ints,
    absmax,
    bit_length,
    checksum,
    multipliers,
    round_int8,
)
from edgellm.graph.ops.base import ExactEnv, FloatEnv, Op, Rows, State, View, split_heads

CacheType = Literal["int8", "int16"]

# No cached value times its multiplier is larger: 127 * 17 for int8, and 2048 for int16.
CACHE_ABSMAX = 2176


@dataclass(frozen=True)
class Cached:
    """Every position so far: value = values[head, position] * multipliers * 2 ** exponents."""

    values: NDArray[np.int16]  # [heads, positions, dim]
    multipliers: Ints  # [heads, positions]
    exponents: Ints
    type: CacheType

    @property
    def scales(self) -> Ints:
        """Both parts in 16 bits, as the device stores them."""
        return ((self.exponents + 128) << 8) + self.multipliers


@dataclass(frozen=True, kw_only=True)
class Store(Op):
    """Appends a row to a cache. Each head of each token has its own scale.

    An int16 cache holds 12-bit values, which keeps the sums of attention within 32 bits.
    """

    x: View
    n_heads: int
    type: CacheType
    window: int | None = None  # how far back its readers look

    @property
    def dim(self) -> int:
        return self.width // self.n_heads

    @property
    def state(self) -> tuple[State]:
        return (State(self.out, "ring", (self.n_heads, self.dim), self.type, self.window),)

    def run_float(self, env: FloatEnv) -> Floats:
        """[batch, heads, positions, dim]"""
        new = split_heads(env.read(self.x), self.n_heads).swapaxes(1, 2)
        return _append(env.state, self.out, new, env.rows, axis=2)

    def run_exact(self, env: ExactEnv) -> Cached:
        source = env.read(self.x)
        x = split_heads(source.mantissas, self.n_heads).swapaxes(0, 1)
        absmaxes = absmax(x)
        shift = np.maximum(bit_length(absmaxes) - 11, 0)
        if self.type == "int8":
            scales = multipliers(absmaxes, shift)
            values = round_int8(x, scales, shift)
        else:
            scales, values = np.ones_like(absmaxes), x >> shift[..., None]
        exponents = np.clip(source.exponents + shift, -128, 127)
        env.state[self.out] = Cached(
            _append(env.state, f"{self.out}/values", values.astype(np.int16), env.rows, axis=1),
            _append(env.state, f"{self.out}/multipliers", scales, env.rows, axis=1),
            _append(env.state, f"{self.out}/exponents", exponents, env.rows, axis=1),
            self.type,
        )
        return env.state[self.out]

    def trace(self, result: Cached) -> int:
        return (checksum(result.values[:, -1]) + int(result.scales[:, -1].sum())) % 2**32


def _append(
    state: dict[str, Any], name: str, new: NDArray[Any], rows: Rows, axis: int
) -> NDArray[Any]:
    """Writes `new` at the rows' positions in a buffer that doubles as it fills."""
    buffer = state.get(name, new[(slice(None),) * axis + (slice(0),)])
    if buffer.shape[axis] < rows.end:
        padding = [(0, 0)] * new.ndim
        padding[axis] = (0, max(rows.end - buffer.shape[axis], buffer.shape[axis]))
        buffer = state[name] = np.pad(buffer, padding)
    outer = (slice(None),) * axis
    buffer[(*outer, slice(rows.first, rows.end))] = new
    return buffer[(*outer, slice(rows.end))]


@dataclass(frozen=True, kw_only=True)
class CacheReader(Op):
    """What attention and the indexer share: a query per head, scored against cached keys."""

    q: View
    keys: View
    n_heads: int
    scale: float
    window: int | None = None
    causal: bool = True
    mask: str | None = None

    @property
    def dim(self) -> int:
        return self.q.width // self.n_heads

    @property
    def query_bits(self) -> int:
        """As many as leave the dot product with any cached key within 32 bits."""
        return min(15, (INT32_MAX // (self.dim * CACHE_ABSMAX)).bit_length() - 1)

    def span(self, rows: Rows) -> tuple[Ints, Ints]:
        """For each row, the first key that it might read and the one after the last."""
        positions = rows.positions
        first = np.maximum(positions - self.window + 1, 0) if self.window else 0 * positions
        if not self._looks_ahead(rows):
            return first, positions + 1
        return first, np.minimum(positions + (self.window or rows.end), rows.end)

    def visible(self, rows: Rows, keys: Ints) -> NDArray[np.bool_]:
        """[rows, keys], before the additive mask."""
        first, end = self.span(rows)
        return (keys >= first[:, None]) & (keys < end[:, None]) & self.in_set(rows, keys)

    def in_set(self, rows: Rows, keys: Ints) -> NDArray[np.bool_]:
        """[rows, keys]: all but what the set mask hides."""
        if rows.parts is None or not self._looks_ahead(rows):
            return np.ones((1, 1), bool)
        own, other = rows.parts[:, None], rows.parts[keys]
        return (own == 0) | (other == 0) | (own == other)

    def _looks_ahead(self, rows: Rows) -> bool:
        return rows.parts is not None and not (self.causal and self.window)
