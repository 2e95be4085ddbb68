/* SPDX-License-Identifier: MIT */
/* The two passes of a norm. Both read x << up, which lies in [-2^30, 2^30). */
#ifndef EL_NORM_LOOPS_H
#define EL_NORM_LOOPS_H

#include "el_math.h"

static inline uint64_t el_sum_squares(const int32_t *x, uint32_t count, int32_t up)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        const int32_t high = el_shift_up(x[i], up) >> 15;
        sum += (uint32_t)(high * high);
    }
    return sum;
}

/* `inverse` has 15 bits. `out` may be `x`. `weights` is on 4 bytes. */
static inline void el_scale_by_weights(const int32_t *x, uint32_t count, int32_t up,
    int32_t inverse, const int16_t *weights, int32_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        out[i] = el_mul_q16(el_mul_q16(el_shift_up(x[i], up), inverse), weights[i]);
    }
}

#endif
