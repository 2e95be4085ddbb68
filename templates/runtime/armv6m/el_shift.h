/* SPDX-License-Identifier: MIT */
/* Shifts a run of mantissas. */
#ifndef EL_SHIFT_H
#define EL_SHIFT_H

#include "el_math.h"
#include "el_thumb1.h"

/* out = (x << up) >> down, with both in 0..31. `out` may be `x`, and `count` may be 0. */
EL_ROUTINE(void, el_shift, (const int32_t *x, uint32_t count, int32_t up, int32_t down,
               int32_t *out),
    "   push {r4-r7, lr}\n"
    "   ldr r4, [sp, #20]\n"
    EL_EACH("r1", 3,
        "ldm r0!, {r5-r7}\n .irp x, r5,r6,r7\n lsls \\x, r2\n asrs \\x, r3\n .endr\n"
        "stm r4!, {r5-r7}\n",
        "ldm r0!, {r5}\n lsls r5, r2\n asrs r5, r3\n stm r4!, {r5}\n")
    "   pop {r4-r7, pc}\n")

#endif
