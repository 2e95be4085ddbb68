/* SPDX-License-Identifier: MIT */
/* How large a run of mantissas is. `count` is not 0. */
#ifndef EL_ABSMAX_H
#define EL_ABSMAX_H

#include "el_math.h"

/* The largest one's-complement magnitude. */
static inline int32_t el_absmax(const int32_t *x, uint32_t count)
{
    int32_t absmax = 0;
    for (uint32_t i = 0; i < count; i++) {
        absmax = el_max(absmax, x[i] ^ (x[i] >> 31));
    }
    return absmax;
}

/* The least b such that every value lies in [-2^b, 2^b). */
static inline int32_t el_magnitude(const int32_t *x, uint32_t count)
{
    int32_t bits = 0;
    for (uint32_t i = 0; i < count; i++) {
        bits |= x[i] ^ (x[i] >> 31);
    }
    return el_bit_length((uint32_t)bits);
}

#endif
