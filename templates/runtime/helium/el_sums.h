/* SPDX-License-Identifier: MIT */
/* What happens to a head's running sums. */
#ifndef EL_SUMS_H
#define EL_SUMS_H

#include "el_helium.h"
#include "el_math.h"

/* sums = (sums >> keep) + (found >> drop) */
EL_ROUTINE(void, el_merge_sums, (const int32_t *found, uint32_t count, int32_t keep, int32_t drop,
               int32_t *sums),
    "   ldr r12, [sp]\n push {lr}\n negs r2, r2\n negs r3, r3\n"
    EL_VECTORS(32, "r1",
        "vldrw.u32 q0, [r12]\n vshl.s32 q0, r2\n vldrw.u32 q1, [r0], #16\n vshl.s32 q1, r3\n"
        "vadd.i32 q0, q0, q1\n vstrw.32 q0, [r12], #16\n")
    "   pop {pc}\n")

/* sums = el_mul_q16(sums, reciprocal), where the reciprocal has 15 bits. */
EL_ROUTINE(void, el_divide_sums, (int32_t *sums, uint32_t count, int32_t reciprocal),
    "   mov r12, lr\n lsls r2, #15\n"
    EL_VECTORS(32, "r1", "vldrw.u32 q0, [r0]\n vqdmulh.s32 q0, q0, r2\n vstrw.32 q0, [r0], #16\n")
    EL_RETURN_TO_R12)

#endif
