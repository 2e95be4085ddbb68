/* SPDX-License-Identifier: MIT */
/* How matrices lie on the GPU, and the kernel that rearranges them on their way there.
 *
 * A matrix keeps its address, its size and its tiles' height, but becomes three planes:
 *   values      [tiles][groups][1 for int4, 2 for int8][tile rows][16 bytes]
 *   sub-scales  [tiles][groups][tile rows], for int4 only
 *   row scales  [tiles][tile rows]
 * So neighbouring threads load neighbouring 16 bytes. Byte i of an int4 group holds columns i and
 * i + 16 as signed nibbles, the first in the low one.
 */
#ifndef EL_WEIGHTS_CUH
#define EL_WEIGHTS_CUH

#include "runtime/el_step.h"

#define EL_VECTOR_BYTES 16u
#define EL_BOTH __host__ __device__

struct el_planes {
    el_address at;
    uint32_t tiles, tile_rows, groups, is_int8; /* the tiles are those of all its blocks */

    EL_BOTH uint32_t vectors() const { return is_int8 ? 2u : 1u; }
    EL_BOTH size_t cells() const { return (size_t)tiles * groups * tile_rows; }
    EL_BOTH size_t sub_scales() const { return at + cells() * vectors() * EL_VECTOR_BYTES; }
    EL_BOTH size_t row_scales() const { return sub_scales() + (is_int8 ? 0u : cells()); }

    /* In weights.bin. */
    EL_BOTH uint32_t group_bytes() const { return tile_rows * (is_int8 ? 32u : 17u); }
    EL_BOTH uint32_t tile_bytes() const { return groups * group_bytes() + 2u * tile_rows; }

    __device__ size_t cell(uint32_t tile, uint32_t group, uint32_t row) const
    {
        return ((size_t)tile * groups + group) * tile_rows + row;
    }

    /* The byte that holds a column of a group. */
    __device__ size_t byte(uint32_t tile, uint32_t group, uint32_t row, uint32_t column) const
    {
        const size_t first = ((size_t)tile * groups + group) * vectors();
        const size_t vector = first + (is_int8 ? column / 16u : 0u);
        return at + (vector * tile_rows + row) * EL_VECTOR_BYTES + column % 16u;
    }
};

/* In weights.bin, value (r, c) of a tile's group has the index rows[r] + columns[c]. */
struct el_stored_order {
    uint16_t rows[32], columns[EL_GROUP];
};

/* Moves the tiles from `first_tile` on out of `staged`, a block of threads for each. */
static __global__ void el_rearrange(el_planes matrix, const el_stored_order *order,
    const uint8_t *staged, uint32_t first_tile, uint8_t *weights)
{
    const uint32_t tile = first_tile + blockIdx.x, rows = matrix.tile_rows;
    staged += (size_t)blockIdx.x * matrix.tile_bytes();
    for (uint32_t i = threadIdx.x; i < matrix.groups * rows * 16u; i += blockDim.x) {
        const uint32_t column = i % 16u, row = i / 16u % rows, group = i / 16u / rows;
        const uint8_t *from = staged + group * matrix.group_bytes();
        const uint32_t low = order->rows[row] + order->columns[column];
        const uint32_t high = order->rows[row] + order->columns[column + 16u];
        if (matrix.is_int8) {
            weights[matrix.byte(tile, group, row, column)] = from[low];
            weights[matrix.byte(tile, group, row, column + 16u)] = from[high];
            continue;
        }
        const uint32_t pair = (from[low / 2u] >> (low % 2u * 4u) & 15u) |
                              (from[high / 2u] >> (high % 2u * 4u) & 15u) << 4;
        weights[matrix.byte(tile, group, row, column)] = (uint8_t)(pair ^ 0x88u); /* was plus 8 */
        if (column == 0) {
            weights[matrix.sub_scales() + matrix.cell(tile, group, row)] = from[rows * 16u + row];
        }
    }
    for (uint32_t i = threadIdx.x; i < 2u * rows; i += blockDim.x) {
        weights[matrix.row_scales() + (size_t)tile * 2u * rows + i] =
            staged[matrix.groups * matrix.group_bytes() + i];
    }
}

/* What a generated launcher passes to its kernels. TVM declares nothing const. */
struct el_operands {
    int4 *weights;
    signed char *sub_scales;
    short *row_scales;
    int4 *values;
    int *multipliers, *out;
    int n_tokens;
};

#endif
