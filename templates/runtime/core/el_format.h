/* SPDX-License-Identifier: MIT */
/* The types of a matrix's values, as edgellm/graph/formats.py lists them. */
#ifndef EL_FORMAT_H
#define EL_FORMAT_H

#include "el_math.h"

enum { EL_FORMAT_INT4, EL_FORMAT_INT8, EL_FORMAT_COUNT };

static inline uint32_t el_value_bits(uint32_t format)
{
    return format == EL_FORMAT_INT4 ? 4u : 8u;
}

/* Whether each row of a group has an int8 scale, after the values of all the tile's rows. */
static inline uint32_t el_has_sub_scales(uint32_t format)
{
    return format == EL_FORMAT_INT4;
}

/* Of one row's group. */
static inline uint32_t el_value_bytes(uint32_t format)
{
    return EL_GROUP * el_value_bits(format) / 8u;
}

static inline uint32_t el_group_bytes(uint32_t format)
{
    return el_value_bytes(format) + el_has_sub_scales(format);
}

/* Within a group of a tile, value (r, c) has the index rows[r] + columns[c]. */
typedef struct {
    const uint16_t *rows, *columns;
    uint32_t tile_rows;
} el_tile_order;

/* A value of a tile's group. int4 values are stored plus 8, the first in the low nibble. */
static inline int32_t el_stored_value(uint32_t format, const uint8_t *group, uint32_t index)
{
    if (format == EL_FORMAT_INT4) {
        return ((group[index / 2u] >> (index % 2u * 4u)) & 15) - 8;
    }
    return (int8_t)group[index];
}

#endif
