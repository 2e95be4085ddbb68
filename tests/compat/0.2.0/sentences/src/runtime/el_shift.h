/* SPDX-License-Identifier: MIT */
/* Shifts a run of mantissas. */
#ifndef EL_SHIFT_H
#define EL_SHIFT_H

#include "el_math.h"
#include "el_thumb2.h"

/* out = (x << up) >> down, with both in 0..31. `out` may be `x`, and `count` may be 0. */
EL_ROUTINE(void, el_shift, (const int32_t *x, uint32_t count, int32_t up, int32_t down,
               int32_t *out),
    "   ldr r12, [sp]\n"
    "   push {r4-r7, lr}\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r4-r7}\n"
        "cbnz r2, 5f\n"
        "6:\n .irp x, r4,r5,r6,r7\n asrs \\x, r3\n .endr\n"
        "stm r12!, {r4-r7}\n",
        "ldr r4, [r0], #4\n lsls r4, r2\n asrs r4, r3\n str r4, [r12], #4\n")
    "   pop {r4-r7, pc}\n"
    "5:\n .irp x, r4,r5,r6,r7\n lsls \\x, r2\n .endr\n"
    "   b 6b\n")

#endif
