/* SPDX-License-Identifier: MIT */
#ifndef EL_LARGEST_H
#define EL_LARGEST_H

#include "el_math.h"
#include "el_thumb2.h"

/* The largest of at least one value. */
EL_ROUTINE(int32_t, el_largest, (const int32_t *x, uint32_t count),
    "   push {r4-r9, lr}\n"
    "   ldr r12, [r0]\n"
    EL_EACH("r1", 8,
        "ldm r0!, {r2-r9}\n .irp i, 2,3,4,5,6,7,8,9\n" EL_RAISE("r12", "r\\i", "\\i\\()") ".endr\n",
        "ldr r2, [r0], #4\n" EL_RAISE("r12", "r2", "10"))
    "   mov r0, r12\n"
    "   pop {r4-r9, pc}\n"
    "   .irp i, 2,3,4,5,6,7,8,9\n" EL_RAISED("r12", "r\\i", "\\i\\()") ".endr\n"
    EL_RAISED("r12", "r2", "10"))

#endif
