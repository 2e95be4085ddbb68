/* SPDX-License-Identifier: MIT */
#ifndef EL_ROUND_H
#define EL_ROUND_H

#include "el_math.h"

/* Divides 1 to 32 mantissas to int8, and fills the rest of the group with zeros. */
static inline void el_round_group(const int32_t *x, uint32_t count, el_divisor divisor, int8_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        out[i] = el_divide(x[i], divisor);
    }
    for (uint32_t i = count; i < EL_GROUP; i++) {
        out[i] = 0;
    }
}

#endif
