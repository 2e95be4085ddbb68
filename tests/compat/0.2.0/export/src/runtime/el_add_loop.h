/* SPDX-License-Identifier: MIT */
#ifndef EL_ADD_LOOP_H
#define EL_ADD_LOOP_H

#include "el_shifted_operand.h"

/* out = ((a.x << a.up) >> a.down) + the same for b */
static inline void el_add_operands(el_shifted_operand a, el_shifted_operand b, uint32_t count,
    int32_t *out)
{
    for (uint32_t i = 0; i < count; i++) {
        out[i] = (el_shift_up(a.x[i], a.up) >> a.down) + (el_shift_up(b.x[i], b.up) >> b.down);
    }
}

#endif
