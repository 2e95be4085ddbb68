/* SPDX-License-Identifier: MIT */
#ifndef EL_LARGEST_H
#define EL_LARGEST_H

#include "el_helium.h"
#include "el_math.h"

/* The largest of at least one value. */
EL_ROUTINE(int32_t, el_largest, (const int32_t *x, uint32_t count),
    "   mov r12, lr\n ldr r2, [r0]\n"
    EL_VECTORS(32, "r1", "vldrw.u32 q0, [r0], #16\n vmaxv.s32 r2, q0\n")
    "   mov r0, r2\n"
    EL_RETURN_TO_R12)

#endif
