/* SPDX-License-Identifier: MIT */
#ifndef EL_ADD_LOOP_H
#define EL_ADD_LOOP_H

#include "el_shifted_operand.h"
#include "el_vector.h"

static inline void el_add_operands(el_shifted_operand a, el_shifted_operand b, uint32_t count,
    int32_t *out)
{
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints left = el_vshift_up(el_vload(a.x + i, count - i), a.up) >> a.down;
        const el_ints right = el_vshift_up(el_vload(b.x + i, count - i), b.up) >> b.down;
        el_vstore(out + i, count - i, left + right);
    }
}

#endif
