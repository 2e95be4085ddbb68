/* SPDX-License-Identifier: MIT */
/* A function's lookup table, read at 16-bit mantissas. */
#ifndef EL_LUT_H
#define EL_LUT_H

#include "el_math.h"

typedef struct {
    const int16_t *table; /* neighbours differ by less than 2^15 */
    int32_t up, down; /* from a mantissa to a signed 16-bit index; one of them is 0 */
} el_lut;

static inline int32_t el_lut_at(el_lut lut, int32_t value)
{
    const int32_t index = el_clamp(el_shift_up(value, lut.up) >> lut.down, -32768, 32767);
    return el_lookup(lut.table, (uint32_t)(index + 32768));
}

#endif
