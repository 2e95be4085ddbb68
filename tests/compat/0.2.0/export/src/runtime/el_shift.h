/* SPDX-License-Identifier: MIT */
/* Shifts a run of mantissas. */
#ifndef EL_SHIFT_H
#define EL_SHIFT_H

#include "el_math.h"

/* out = (x << up) >> down, with both in 0..31. `out` may be `x`, and `count` may be 0. */
static inline void el_shift(const int32_t *x, uint32_t count, int32_t up, int32_t down,
    int32_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        out[i] = el_shift_up(x[i], up) >> down;
    }
}

#endif
