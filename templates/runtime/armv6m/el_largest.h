/* SPDX-License-Identifier: MIT */
#ifndef EL_LARGEST_H
#define EL_LARGEST_H

#include "el_math.h"
#include "el_thumb1.h"

/* The largest of at least one value. */
EL_ROUTINE(int32_t, el_largest, (const int32_t *x, uint32_t count),
    "   push {r4-r7, lr}\n"
    "   ldr r2, [r0]\n"
    EL_EACH("r1", 5,
        "ldm r0!, {r3-r7}\n .irp i, 3,4,5,6,7\n" EL_RAISE("r2", "r\\i", "\\i\\()") ".endr\n",
        "ldm r0!, {r4}\n" EL_RAISE("r2", "r4", "8"))
    "   movs r0, r2\n"
    "   pop {r4-r7, pc}\n"
    "   .irp i, 3,4,5,6,7\n" EL_RAISED("r2", "r\\i", "\\i\\()") ".endr\n"
    EL_RAISED("r2", "r4", "8"))

#endif
