/* SPDX-License-Identifier: MIT */
#ifndef EL_ROUND_H
#define EL_ROUND_H

#include "el_helium.h"
#include "el_math.h"

/* VQRDMULH by reciprocal << 9 rounds and shifts. Where that saturates, the values stay as they
 * are. */
#define EL_ROUND_FOUR                                                                              \
    "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r2\n vqrdmulh.s32 q0, q0, r3\n vstrb.32 q0, [r1], #4\n"

EL_ROUTINE(void, el_round_values, (const int32_t *x, uint32_t count, int32_t drop,
               int32_t reciprocal, int8_t *out),
    "   negs r2, r2\n sqshl r3, #9\n"
    "   cmp r1, #32\n"
    "   bne 2f\n"
    "   ldr r1, [sp]\n .rept 8\n" EL_ROUND_FOUR ".endr\n"
    "   bx lr\n"
    "2: mov r12, lr\n mov lr, r1\n ldr r1, [sp]\n"
    "   vmov.i32 q0, #0\n vstrb.8 q0, [r1]\n vstrb.8 q0, [r1, #16]\n"
    EL_VECTORS(32, "lr", EL_ROUND_FOUR)
    EL_RETURN_TO_R12)

/* Divides 1 to 32 mantissas to int8, and fills the rest of the group with zeros. */
static inline void el_round_group(const int32_t *x, uint32_t count, el_divisor divisor, int8_t *out)
{
    el_round_values(x, count, divisor.drop, divisor.reciprocal, out);
}

#endif
