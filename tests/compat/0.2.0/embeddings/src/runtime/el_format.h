/* SPDX-License-Identifier: MIT */
/* The types of a matrix's values, as edgellm/graph/formats.py lists them. */
#ifndef EL_FORMAT_H
#define EL_FORMAT_H

#include "el_step.h"

enum { EL_FORMAT_INT4, EL_FORMAT_INT5, EL_FORMAT_INT8, EL_FORMAT_COUNT };

static inline uint32_t el_is_int5(uint32_t format)
{
    return EL_USES(INT5) && format == EL_FORMAT_INT5;
}

static inline uint32_t el_value_bits(uint32_t format)
{
    return format == EL_FORMAT_INT4 ? 4u : el_is_int5(format) ? 5u : 8u;
}

/* Whether each row of a group has an int8 scale, after the values of all the tile's rows. */
static inline uint32_t el_has_sub_scales(uint32_t format)
{
    return format == EL_FORMAT_INT4 || el_is_int5(format);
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

/* An int4 or int8 value of a tile's group. int4 values are stored plus 8, the first in the low nibble. */
static inline int32_t el_stored_value(uint32_t format, const uint8_t *group, uint32_t index)
{
    if (format == EL_FORMAT_INT4) {
        return ((group[index / 2u] >> (index % 2u * 4u)) & 15) - 8;
    }
    return (int8_t)group[index];
}

/* A value of any type. int5 values are stored plus 16, with their low four bits as in int4. A plane
 * of fifth bits follows, as long as a quarter of the nibbles. Its byte i serves byte i of each
 * quarter q, with bit q for the low nibble and bit q + 4 for the high one. */
static inline int32_t el_value_at(uint32_t format, const uint8_t *group, uint32_t index,
    uint32_t tile_rows)
{
    if (el_is_int5(format)) {
        const uint32_t plane = 4u * tile_rows, byte = index / 2u, shift = index % 2u * 4u;
        const int32_t fifth = group[4u * plane + byte % plane] >> (byte / plane + shift) & 1;
        return (group[byte] >> shift & 15) + 16 * fifth - 16;
    }
    return el_stored_value(format, group, index);
}

#endif
