/* SPDX-License-Identifier: MIT */
/* The gate of SwiGLU and its kin. */
#ifndef EL_GATE_LOOP_H
#define EL_GATE_LOOP_H

#include "el_lut.h"

/* out = other * (x * lut(x)), on the 16-bit values x >> drop. */
static inline void el_gate_by_lut(const int32_t *x, const int32_t *other, uint32_t count,
    int32_t drop, el_lut lut, int32_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        const int32_t value = x[i] >> drop;
        out[i] = el_mul_q16(other[i], (value * el_lut_at(lut, value)) >> 15);
    }
}

#endif
