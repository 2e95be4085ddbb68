"""How matrices and caches are laid out for a kernel. The values are the same in every layout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgellm.graph.constants import Constant, Matrix, group_count, row_bytes
from edgellm.graph.formats import WeightFormat
from edgellm.graph.numerics import GROUP, KEY_BLOCK, round_up

Bytes = NDArray[np.uint8]

_QUARTERS = np.arange(4, dtype=np.uint8)[:, None]


@dataclass(frozen=True)
class TileLayout:
    """The order of a tile's values within one group. el_matrix.h describes the rest.

    `bits` spells a value's index, most significant bit first, in the bits of its row (r) and
    column (c). "r1 r0 c4 c3 c2 c1 c0" is four rows, one after another. An export stores this text,
    so it opens whatever layouts later kernels use.
    """

    bits: str

    def __post_init__(self) -> None:
        names = self.bits.split()
        needed = [f"c{bit}" for bit in range(5)] + [f"r{bit}" for bit in range(len(names) - 5)]
        if sorted(names) != needed or not 7 <= len(names) <= 10:
            raise ValueError(f"{self.bits!r} is not an order of 4 to 32 rows and 32 columns")

    @property
    def rows(self) -> int:
        return 2 ** self.bits.count("r")

    def offsets(self, axis: str) -> list[int]:
        """What each row ("r") or column ("c") adds to an index."""
        places = [(int(n[1]), at) for at, n in enumerate(self.bits.split()[::-1]) if n[0] == axis]
        return [sum((i >> bit & 1) << at for bit, at in places) for i in range(2 ** len(places))]

    def tiles(self, constant: Constant) -> int:
        """In one block."""
        return -(-constant.shape[0] // constant.blocks // self.rows)

    def tile_bytes(self, constant: Constant) -> int:
        return self.rows * row_bytes(constant)

    def size_bytes(self, constant: Constant) -> int:
        return constant.blocks * self.tiles(constant) * self.tile_bytes(constant)

    def pack(self, constant: Constant, matrix: Matrix) -> Bytes:
        values = self._to_tiles(constant, matrix.values.reshape(len(matrix.values), -1, GROUP))
        values = values.swapaxes(1, 2).reshape(len(values), -1, self.rows * GROUP)
        groups = _to_bytes(np.take(values, np.argsort(self._index), axis=2), constant.format)
        if matrix.sub_scales is not None:
            sub_scales = self._to_tiles(constant, matrix.sub_scales).swapaxes(1, 2).view(np.uint8)
            groups = np.concatenate([groups, sub_scales], 2)
        scales = self._to_tiles(constant, matrix.row_scales.astype("<i2")).view(np.uint8)
        return np.concatenate([groups.reshape(len(groups), -1), scales], axis=1).ravel()

    def unpack(self, constant: Constant, data: Bytes, exponent: int) -> Matrix:
        tiles = data.reshape(-1, self.tile_bytes(constant))
        scales = np.ascontiguousarray(tiles[:, -2 * self.rows :]).view("<i2")
        groups = tiles[:, : -2 * self.rows].reshape(len(tiles), group_count(constant.shape[1]), -1)
        sub_scales = None
        if constant.format.has_sub_scales:
            groups, stored = groups[..., : -self.rows], groups[..., -self.rows :].view(np.int8)
            sub_scales = self._from_tiles(constant, stored.swapaxes(1, 2))
        values = np.take(_from_bytes(groups, constant.format), self._index, axis=2)
        values = values.reshape(len(tiles), -1, self.rows, GROUP).swapaxes(1, 2)
        values = self._from_tiles(constant, values).reshape(constant.shape[0], -1)
        return Matrix(values, sub_scales, self._from_tiles(constant, scales), exponent)

    @cached_property
    def _index(self) -> NDArray[np.intp]:
        return np.add.outer(self.offsets("r"), self.offsets("c")).ravel()

    def _to_tiles(self, constant: Constant, rows: NDArray) -> NDArray:
        """[rows, ...] to [tiles, tile rows, ...], with zero rows at the end of each block."""
        blocks = rows.reshape(constant.blocks, -1, *rows.shape[1:])
        padding = [(0, 0)] * blocks.ndim
        padding[1] = (0, -blocks.shape[1] % self.rows)
        return np.pad(blocks, padding).reshape(-1, self.rows, *rows.shape[1:])

    def _from_tiles(self, constant: Constant, tiles: NDArray) -> NDArray:
        blocks = tiles.reshape(constant.blocks, -1, *tiles.shape[2:])
        kept = blocks[:, : constant.shape[0] // constant.blocks]
        return np.ascontiguousarray(kept).reshape(-1, *tiles.shape[2:])


def _to_bytes(values: NDArray[np.int8], format: WeightFormat) -> Bytes:
    """Along the last axis, as el_value_at in el_format.h reads them."""
    if format.bits == 8:
        return values.view(np.uint8)
    raised = values.view(np.uint8) + np.uint8(-format.bounds[0])
    even, odd = raised[..., ::2], raised[..., 1::2]
    if format.bits == 4:
        return np.bitwise_or(even, odd << 4)
    fifths = (even >> 4 | odd & 16).reshape(*values.shape[:-1], 4, -1) << _QUARTERS
    return np.concatenate([even & 15 | odd << 4, np.bitwise_or.reduce(fifths, axis=-2)], axis=-1)


def _from_bytes(data: Bytes, format: WeightFormat) -> NDArray[np.int8]:
    if format.bits == 8:
        return data.view(np.int8)
    nibbles, plane = np.split(data, [data.shape[-1] * 4 // format.bits], axis=-1)
    even, odd = nibbles & 15, nibbles >> 4
    if format.bits == 5:
        fifths = (plane[..., None, :] >> _QUARTERS).reshape(nibbles.shape)
        even |= (fifths & 1) << 4
        odd |= fifths & 16
    raised = np.stack([even, odd], axis=-1).reshape(*data.shape[:-1], -1)
    raised -= np.uint8(-format.bounds[0])
    return raised.view(np.int8)


@dataclass(frozen=True)
class CacheLayout:
    """A block of one head's cache; templates/runtime/core/el_cache.h describes it."""

    dim: int
    item_bytes: int
    lane_dims: int
    lane_slots: int
    flip: int = 0  # the 16-bit pattern that int8 entries are XORed with

    @property
    def block_bytes(self) -> int:
        return KEY_BLOCK * (2 + round_up(self.dim, self.lane_dims) * self.item_bytes)

    def pack(self, values: NDArray[np.integer], scales: NDArray[np.integer]) -> Bytes:
        """From values [heads, positions, dim] and their scales [heads, positions]."""
        n_heads, n_positions, _ = values.shape
        spare = -n_positions % KEY_BLOCK
        values = np.pad(values, [(0, 0), (0, spare), (0, -self.dim % self.lane_dims)])
        n_blocks = n_heads * (n_positions + spare) // KEY_BLOCK
        shape = (n_blocks, KEY_BLOCK // self.lane_slots, self.lane_slots, -1, self.lane_dims)
        entries = values.reshape(shape).transpose(0, 3, 1, 4, 2).reshape(n_blocks, -1)
        scales = np.pad(scales, [(0, 0), (0, spare)]).reshape(n_blocks, -1)
        stored = entries.astype(f"<i{self.item_bytes}", order="C").view("<u2")
        parts = scales.astype("<u2"), stored ^ np.uint16(self.flip)
        return np.concatenate([part.view(np.uint8) for part in parts], axis=1).ravel()
