/* SPDX-License-Identifier: MIT */
/* The loops of the delta rule over one row of its state. `unit` holds 16-bit values. */
#ifndef EL_DELTA_LOOPS_H
#define EL_DELTA_LOOPS_H

#include "el_math.h"
#include "el_shifted_operand.h"

/* About the dot product over 2^25. `count` is at most 1,024. */
static inline int32_t el_delta_dot(const int32_t *x, const int32_t *unit, uint32_t count)
{
    int64_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += el_mul_q16(x[i], unit[i]);
    }
    return (int32_t)(sum >> 9);
}

/* About old * decay / 2^30 + change * unit / 2^15. The aligned old values and `change` lie within
 * 29 bits, `decay` is below 2^30, and `out` may be the old values. */
static inline void el_delta_blend(el_shifted_operand old, int32_t decay, const int32_t *unit,
    int32_t change, uint32_t count, int32_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        const int32_t twice = 2 * (el_shift_up(old.x[i], old.up) >> old.down);
        out[i] = el_mul_q16(twice, decay >> 15) + (el_mul_q16(twice, decay & 0x7FFF) >> 15) +
                 el_mul_q16(2 * change, unit[i]);
    }
}

#endif
