/* SPDX-License-Identifier: MIT */
#ifndef EL_DELTA_LOOPS_H
#define EL_DELTA_LOOPS_H

#include "el_shifted_operand.h"
#include "el_vector.h"

/* The products are added in two parts, each of which fits 32 bits. */
static inline int32_t el_delta_dot(const int32_t *x, const int32_t *unit, uint32_t count)
{
    el_ints low = {0}, high = {0};
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints term = el_vmul_q16(el_vload(x + i, count - i), el_vload(unit + i, count - i));
        low += term & 511;
        high += term >> 9;
    }
    return el_vtotal(high) + (el_vtotal(low) >> 9);
}

static inline void el_delta_blend(el_shifted_operand old, int32_t decay, const int32_t *unit,
    int32_t change, uint32_t count, int32_t *out)
{
    const el_ints high = el_vall(decay >> 15), low = el_vall(decay & 0x7FFF);
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints kept = el_vshift_up(el_vload(old.x + i, count - i), old.up) >> old.down;
        const el_ints twice = kept + kept;
        const el_ints added = el_vmul_q16(el_vall(2 * change), el_vload(unit + i, count - i));
        el_vstore(out + i, count - i,
            el_vmul_q16(twice, high) + (el_vmul_q16(twice, low) >> 15) + added);
    }
}

#endif
