/* SPDX-License-Identifier: MIT */
#ifndef EL_NORM_LOOPS_H
#define EL_NORM_LOOPS_H

#include "el_vector.h"

/* The squares are added in two halves, each of which fits 32 bits for 65,536 values. */
static inline uint64_t el_sum_squares(const int32_t *x, uint32_t count, int32_t up)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count;) {
        el_ints low = {0}, high = {0};
        for (const uint32_t end = el_least(count, i + 65536u); i < end; i += EL_LANES) {
            const el_ints value = el_vshift_up(el_vload(x + i, count - i), up) >> 15;
            const el_ints square = el_vmul_short(value, value);
            low += square & 0x7FFF;
            high += square >> 15;
        }
        sum += (uint32_t)el_vtotal(low) + ((uint64_t)(uint32_t)el_vtotal(high) << 15);
    }
    return sum;
}

static inline void el_scale_by_weights(const int32_t *x, uint32_t count, int32_t up,
    int32_t inverse, const int16_t *weights, int32_t *out)
{
    uint32_t i = 0;
    for (; count - i >= EL_LANES; i += EL_LANES) {
        const el_ints unit =
            el_vmul_q16(el_vshift_up(el_vload(x + i, EL_LANES), up), el_vall(inverse));
        el_vstore(out + i, EL_LANES, el_vmul_q16(unit, el_vload_shorts(weights + i)));
    }
    for (; i < count; i++) {
        out[i] = el_mul_q16(el_mul_q16(el_shift_up(x[i], up), inverse), weights[i]);
    }
}

#endif
