/* SPDX-License-Identifier: MIT */
#ifndef EL_ROUND_H
#define EL_ROUND_H

#include "el_math.h"
#include "el_thumb1.h"

#define EL_DIVIDE(x, at)                                                                           \
    "asrs " x ", r2\n muls " x ", r3\n adds " x ", r5\n asrs " x ", #22\n"                         \
    "strb " x ", [r4, #" at "]\n"

EL_ROUTINE(void, el_round_values, (const int32_t *x, uint32_t count, int32_t drop,
               int32_t reciprocal, int8_t *out),
    "   push {r4-r7, lr}\n"
    "   ldr r4, [sp, #20]\n"
    "   cmp r1, #32\n"
    "   beq 6f\n"
    "   movs r6, #0\n movs r7, #0\n .rept 4\n stm r4!, {r6, r7}\n .endr\n subs r4, #32\n"
    "6: movs r5, #1\n lsls r5, #21\n"
    EL_EACH("r1", 8,
        ".irp at, 0,2,4,6\n ldm r0!, {r6, r7}\n" EL_DIVIDE("r6", "\\at") EL_DIVIDE("r7", "\\at + 1")
        ".endr\n adds r4, #8\n",
        "ldm r0!, {r6}\n" EL_DIVIDE("r6", "0") "adds r4, #1\n")
    "   pop {r4-r7, pc}\n")

/* Divides 1 to 32 mantissas to int8, and fills the rest of the group with zeros. */
static inline void el_round_group(const int32_t *x, uint32_t count, el_divisor divisor, int8_t *out)
{
    el_round_values(x, count, divisor.drop, divisor.reciprocal, out);
}

#endif
