/* SPDX-License-Identifier: MIT */
/* Shifts a run of mantissas. */
#ifndef EL_SHIFT_H
#define EL_SHIFT_H

#include "el_helium.h"
#include "el_math.h"

/* out = (x << up) >> down, with both in 0..31. `out` may be `x`, and `count` may be 0. */
EL_ROUTINE(void, el_shift, (const int32_t *x, uint32_t count, int32_t up, int32_t down,
               int32_t *out),
    "   ldr r12, [sp]\n push {lr}\n negs r3, r3\n"
    EL_VECTORS(32, "r1",
        "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r2\n vshl.s32 q0, r3\n vstrw.32 q0, [r12], #16\n")
    "   pop {pc}\n")

#endif
