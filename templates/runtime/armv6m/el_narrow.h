/* SPDX-License-Identifier: MIT */
/* The loop of el_narrow_query. */
#ifndef EL_NARROW_H
#define EL_NARROW_H

#include "el_math.h"
#include "el_thumb1.h"

/* Returns the sum of the results. */
EL_ROUTINE(int32_t, el_narrow, (const int32_t *x, uint32_t count, int32_t up, int32_t scale,
               int32_t drop, int16_t *out),
    "   push {r4-r7, lr}\n"
    "   ldr r4, [sp, #20]\n ldr r5, [sp, #24]\n"
    "   movs r6, #0\n mov r12, r6\n movs r6, #1\n lsls r6, r4\n lsrs r6, #1\n"
    EL_UNROLLED("r1", 2,
        "ldm r0!, {r7}\n lsls r7, r2\n asrs r7, #15\n muls r7, r3\n adds r7, r6\n asrs r7, r4\n"
        "strh r7, [r5]\n adds r5, #2\n add r12, r7\n")
    "   mov r0, r12\n"
    "   pop {r4-r7, pc}\n")

#endif
