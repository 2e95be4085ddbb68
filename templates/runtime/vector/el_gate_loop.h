/* SPDX-License-Identifier: MIT */
#ifndef EL_GATE_LOOP_H
#define EL_GATE_LOOP_H

#include "el_lut.h"
#include "el_vector.h"

static inline void el_gate_by_lut(const int32_t *x, const int32_t *other, uint32_t count,
    int32_t drop, el_lut lut, int32_t *out)
{
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints value = el_vload(x + i, count - i) >> drop;
        const el_ints scaled = el_vshift_up(value, lut.up) >> lut.down;
        const el_ints index = el_vmin(el_vmax(scaled, el_vall(-32768)), el_vall(32767)) + 32768;
        const el_ints ends = el_vpairs_at(lut.table, index >> 8);
        const el_ints low = el_vshift_up(ends, 16) >> 16;
        const el_ints height = low + ((((ends >> 16) - low) * (index & 255)) >> 8);
        const el_ints gate = el_vmul_short(value, height) >> 15;
        el_vstore(out + i, count - i, el_vmul_q16(el_vload(other + i, count - i), gate));
    }
}

#endif
