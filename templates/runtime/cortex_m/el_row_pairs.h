/* SPDX-License-Identifier: MIT */
/* What the matrix kernels prepare on cores whose only multiply is 32 by 32 bits.
 *
 * A group's int4 dot product fits 16 bits, so one multiply serves two rows, one in each half of a
 * word w. A half has four columns a b c d. With v = (w >> 4) & 0x0f0f0f0f, the sum of
 *   w (a - 256c) + rev16(w) (c - 256a) + rev16(v) (d' - 256b') + v (b' - 256d'),
 * where b' = b - 16a and d' = d - 16c, has each weight times its own value and 1 - 2^16.
 * The inverse of that, modulo 2^32, is 65537.
 *
 * An int4 tile has eight rows, with a word of each pair in turn. A prepared group is what takes
 * off the weights' + 8, those four coefficients for each four columns, and the multiplier.
 * An int8 tile has four rows, with a byte of each in turn. A prepared value has its multiplier in.
 */
#ifndef EL_ROW_PAIRS_H
#define EL_ROW_PAIRS_H

#include "el_panels.h"

#define EL_PAIRS_PREPARED 136u
#define EL_PRODUCTS_PREPARED 128u

static inline void el_prepare_products(const int8_t *values, const int32_t *multipliers,
    uint32_t groups, void *prepared)
{
    int32_t *out = (int32_t *)prepared;
    for (uint32_t i = 0; i < groups * EL_GROUP; i++) {
        out[i] = values[i] * multipliers[i / EL_GROUP];
    }
}

#endif
