/* SPDX-License-Identifier: MIT */
/* How matrices lie on the GPU, and the kernel that rearranges them on their way there.
 *
 * A matrix keeps its address, its size and its tiles' height, but becomes three planes:
 *   values      [tiles][groups][vectors of a row's group][tile rows][16 bytes]
 *   sub-scales  [tiles][groups][tile rows], if the format has them
 *   row scales  [tiles][tile rows]
 * So neighbouring threads load neighbouring 16 bytes. Byte i of an int4 group holds columns i and
 * i + 16 as signed nibbles, the first in the low one.
 */
#ifndef EL_WEIGHTS_CUH
#define EL_WEIGHTS_CUH

#include "runtime/el_format.h"
#include "runtime/el_step.h"

#define EL_VECTOR_BYTES 16u
#define EL_BOTH __host__ __device__

struct el_planes {
    el_address at;
    uint32_t tiles, tile_rows, groups, format; /* the tiles are those of all its blocks */

    EL_BOTH uint32_t vectors() const { return el_value_bytes(format) / EL_VECTOR_BYTES; }
    EL_BOTH size_t cells() const { return (size_t)tiles * groups * tile_rows; }
    EL_BOTH size_t sub_scales() const { return at + cells() * vectors() * EL_VECTOR_BYTES; }
    EL_BOTH size_t row_scales() const { return sub_scales() + el_has_sub_scales(format) * cells(); }

    /* In weights.bin. */
    EL_BOTH uint32_t group_bytes() const { return tile_rows * el_group_bytes(format); }
    EL_BOTH uint32_t tile_bytes() const { return groups * group_bytes() + 2u * tile_rows; }

    __device__ size_t cell(uint32_t tile, uint32_t group, uint32_t row) const
    {
        return ((size_t)tile * groups + group) * tile_rows + row;
    }

    /* The byte that holds a column of a group. */
    __device__ size_t byte(uint32_t tile, uint32_t group, uint32_t row, uint32_t column) const
    {
        const size_t first = ((size_t)tile * groups + group) * vectors();
        const size_t vector = first + column / 16u % vectors();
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
        const uint32_t at = order->rows[row];
        const int32_t low = el_stored_value(matrix.format, from, at + order->columns[column]);
        const int32_t high = el_stored_value(matrix.format, from, at + order->columns[column + 16u]);
        if (el_value_bits(matrix.format) == 4u) {
            weights[matrix.byte(tile, group, row, column)] = (uint8_t)((low & 15) | (high & 15) << 4);
        } else {
            weights[matrix.byte(tile, group, row, column)] = (uint8_t)low;
            weights[matrix.byte(tile, group, row, column + 16u)] = (uint8_t)high;
        }
        if (column == 0 && el_has_sub_scales(matrix.format)) {
            weights[matrix.sub_scales() + matrix.cell(tile, group, row)] =
                from[rows * el_value_bytes(matrix.format) + row];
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
