/* SPDX-License-Identifier: MIT */
#ifndef EL_ADD_LOOP_H
#define EL_ADD_LOOP_H

#include "el_helium.h"
#include "el_shifted_operand.h"

/* A vector shift goes either way, and the left one loses no bits, so each operand takes one. */
EL_ROUTINE(void, el_add_shifted, (const int32_t *a, const int32_t *b, uint32_t count, int32_t *out,
               int32_t a_left, int32_t b_left),
    "   push {r4, lr}\n ldrd r4, r12, [sp, #8]\n"
    EL_VECTORS(32, "r2",
        "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r4\n vldrw.u32 q1, [r1], #16\n vshl.s32 q1, r12\n"
        "vadd.i32 q0, q0, q1\n vstrw.32 q0, [r3], #16\n")
    "   pop {r4, pc}\n")

/* out = ((a.x << a.up) >> a.down) + the same for b */
static inline void el_add_operands(el_shifted_operand a, el_shifted_operand b, uint32_t count,
    int32_t *out)
{
    el_add_shifted(a.x, b.x, count, out, a.up - a.down, b.up - b.down);
}

#endif
