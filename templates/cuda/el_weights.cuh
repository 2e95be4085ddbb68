/* SPDX-License-Identifier: MIT */
/* How matrices lie on the GPU, and the kernel that rearranges them on their way there.
 *
 * A matrix keeps its address, its size and its tiles' height, but becomes planes. A cell is one
 * group of one row, and cells go by [tiles][groups][tile rows].
 *   values      [tiles][groups][vectors of a cell][tile rows][16 bytes]
 *   fifth bits  a word for each cell, in int5
 *   sub-scales  a byte for each cell, if the format has them
 *   row scales  [tiles][tile rows]
 * So neighbouring threads load neighbouring bytes.
 *
 * An octet is eight columns of a cell, which is what one lane gives a tensor core. In int4 it is a
 * word: the low nibbles are its first four values, signed, and the high nibbles its last four. In
 * int5 the nibbles are the top four bits. The lowest bit of value 4h + i of octet t is then bit
 * 2t + h of byte i of the cell's fifth bits.
 */
#ifndef EL_WEIGHTS_CUH
#define EL_WEIGHTS_CUH

#include "runtime/el_format.h"
#include "runtime/el_step.h"

#define EL_VECTOR_BYTES 16u
#define EL_OCTETS (EL_GROUP / 8u)
#define EL_BOTH __host__ __device__

static EL_BOTH constexpr uint32_t el_tile_rows(uint32_t format)
{
    return format == EL_FORMAT_INT4   ? EL_INT4_TILE_ROWS
           : format == EL_FORMAT_INT5 ? EL_INT5_TILE_ROWS
                                      : EL_INT8_TILE_ROWS;
}

static EL_BOTH constexpr uint32_t el_vectors(uint32_t format)
{
    return format == EL_FORMAT_INT8 ? 2u : 1u;
}

struct el_planes {
    el_address at;
    uint32_t tiles, groups, format; /* the tiles are those of all its blocks */

    EL_BOTH uint32_t tile_rows() const { return el_tile_rows(format); }
    EL_BOTH size_t cells() const { return (size_t)tiles * groups * tile_rows(); }
    EL_BOTH size_t fifths() const { return at + cells() * el_vectors(format) * EL_VECTOR_BYTES; }
    EL_BOTH size_t sub_scales() const { return at + cells() * el_value_bytes(format); }
    EL_BOTH size_t row_scales() const { return at + cells() * el_group_bytes(format); }

    /* In weights.bin. */
    EL_BOTH uint32_t group_bytes() const { return tile_rows() * el_group_bytes(format); }
    EL_BOTH uint32_t tile_bytes() const { return groups * group_bytes() + 2u * tile_rows(); }

    /* Rows count from the matrix's first, with those that pad its blocks. */
    __device__ size_t cell(uint32_t row, uint32_t group) const
    {
        return ((size_t)(row / tile_rows()) * groups + group) * tile_rows() + row % tile_rows();
    }

    __device__ size_t octet(uint32_t row, uint32_t group, uint32_t index) const
    {
        if (format != EL_FORMAT_INT8) {
            return at + cell(row, group) * EL_VECTOR_BYTES + 4u * index;
        }
        const size_t vector = 2u * cell(row, group) - row % tile_rows() + index / 2u * tile_rows();
        return at + vector * EL_VECTOR_BYTES + index % 2u * 8u;
    }

    /* One value times its sub-scale. This is for code that need not be fast. */
    __device__ int32_t value(const uint8_t *weights, uint32_t row, uint32_t column) const
    {
        const uint32_t group = column / EL_GROUP, index = column / 8u % EL_OCTETS, i = column % 8u;
        const int8_t *bytes = (const int8_t *)weights + octet(row, group, index);
        if (format == EL_FORMAT_INT8) {
            return bytes[i];
        }
        int32_t value = el_shift_up(bytes[i % 4u], i < 4u ? 28 : 24) >> 28;
        if (el_is_int5(format)) {
            const uint8_t bits = weights[fifths() + 4u * cell(row, group) + i % 4u];
            value = 2 * value + (bits >> (2u * index + i / 4u) & 1);
        }
        return value * (int8_t)weights[sub_scales() + cell(row, group)];
    }
};

/* In weights.bin, value (r, c) of a tile's group has the index rows[r] + columns[c]. */
struct el_stored_order {
    uint16_t rows[32], columns[EL_GROUP];
};

/* Moves the tiles from `first_tile` on out of `staged`, a block of threads for each. A thread
 * takes value i of every four in a cell, since those share their bytes with no others. */
static __global__ void el_rearrange(el_planes matrix, const el_stored_order *order,
    const uint8_t *staged, uint32_t first_tile, uint8_t *weights)
{
    const uint32_t tile = first_tile + blockIdx.x, rows = matrix.tile_rows();
    const uint32_t format = matrix.format;
    staged += (size_t)blockIdx.x * matrix.tile_bytes();
    for (uint32_t at = threadIdx.x; at < matrix.groups * rows * 4u; at += blockDim.x) {
        const uint32_t i = at % 4u, r = at / 4u % rows, group = at / 4u / rows;
        const uint32_t row = tile * rows + r;
        const uint8_t *from = staged + group * matrix.group_bytes();
        uint32_t fifths = 0;
        for (uint32_t index = 0; index < EL_OCTETS; index++) {
            const uint16_t *columns = order->columns + 8u * index + i;
            const int32_t low = el_value_at(format, from, order->rows[r] + columns[0], rows);
            const int32_t high = el_value_at(format, from, order->rows[r] + columns[4], rows);
            uint8_t *to = weights + matrix.octet(row, group, index) + i;
            if (format == EL_FORMAT_INT8) {
                to[0] = (uint8_t)low;
                to[4] = (uint8_t)high;
            } else {
                const uint32_t drop = el_value_bits(format) - 4u;
                to[0] = (uint8_t)((low >> drop & 15) | (high >> drop & 15) << 4);
                fifths |= (uint32_t)((low & 1) | (high & 1) << 1) << 2u * index;
            }
        }
        if (el_is_int5(format)) {
            weights[matrix.fifths() + 4u * matrix.cell(row, group) + i] = (uint8_t)fifths;
        }
        if (i == 0 && el_has_sub_scales(format)) {
            weights[matrix.sub_scales() + matrix.cell(row, group)] =
                from[rows * el_value_bytes(format) + r];
        }
    }
    for (uint32_t i = threadIdx.x; i < 2u * rows; i += blockDim.x) {
        weights[matrix.row_scales() + (size_t)tile * 2u * rows + i] =
            staged[matrix.groups * matrix.group_bytes() + i];
    }
}

#endif
