/* SPDX-License-Identifier: MIT */
#ifndef EL_ROUND_H
#define EL_ROUND_H

#include "el_math.h"
#include "el_thumb2.h"

#define EL_DIVIDE(x) "asrs " x ", r2\n mla " x ", " x ", r3, lr\n asrs " x ", #22\n"

#ifdef __ARM_FEATURE_DSP
/* SMMULR rounds and shifts. Its reciprocal is too large for tiny mantissas, which go one by one. */
#define EL_DIVIDE_FAST(x) "asrs " x ", r2\n smmulr " x ", " x ", r8\n"
#define EL_BEFORE_DIVIDING "lsl r8, r3, #10\n cmp r3, lr\n bhs 3f\n"
#else
#define EL_DIVIDE_FAST EL_DIVIDE
#define EL_BEFORE_DIVIDING ""
#endif

EL_ROUTINE(void, el_round_values, (const int32_t *x, uint32_t count, int32_t drop,
               int32_t reciprocal, int8_t *out),
    "   ldr r12, [sp]\n"
    "   push {r4-r8, lr}\n"
    "   cmp r1, #32\n"
    "   beq 6f\n"
    "   movs r4, #0\n movs r5, #0\n"
    "   .irp at, 0,8,16,24\n strd r4, r5, [r12, #\\at]\n .endr\n"
    "6: mov lr, #1 << 21\n"
    EL_BEFORE_DIVIDING
    EL_EACH("r1", 8,
        ".rept 2\n"
        "ldm r0!, {r4-r7}\n"
        ".irp x, r4,r5,r6,r7\n" EL_DIVIDE_FAST("\\x") "strb \\x, [r12], #1\n .endr\n"
        ".endr\n",
        "ldr r4, [r0], #4\n" EL_DIVIDE("r4") "strb r4, [r12], #1\n")
    "   pop {r4-r8, pc}\n")

/* Divides 1 to 32 mantissas to int8, and fills the rest of the group with zeros. */
static inline void el_round_group(const int32_t *x, uint32_t count, el_divisor divisor, int8_t *out)
{
    el_round_values(x, count, divisor.drop, divisor.reciprocal, out);
}

#endif
