/* SPDX-License-Identifier: MIT */
/* The two passes of a norm; portable/el_norm_loops.h has the sums. */
#ifndef EL_NORM_LOOPS_H
#define EL_NORM_LOOPS_H

#include "el_helium.h"
#include "el_math.h"

EL_ROUTINE(uint64_t, el_sum_squares, (const int32_t *x, uint32_t count, int32_t up),
    "   push {lr}\n mov r12, r0\n mov r3, r1\n movs r0, #0\n movs r1, #0\n subs r2, #15\n"
    EL_VECTORS(32, "r3", "vldrw.u32 q0, [r12], #16\n vshl.s32 q0, r2\n"
        "vmlaldava.s32 r0, r1, q0, q0\n")
    "   pop {pc}\n")

/* VQDMULH by narrow << 15 is el_mul_q16. */
EL_ROUTINE(void, el_scale_by_weights, (const int32_t *x, uint32_t count, int32_t up,
               int32_t inverse, const int16_t *weights, int32_t *out),
    "   push {r4, lr}\n ldrd r4, r12, [sp, #8]\n lsls r3, #15\n"
    EL_VECTORS(32, "r1",
        "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r2\n vqdmulh.s32 q0, q0, r3\n"
        "vldrh.s32 q1, [r4], #8\n vshl.i32 q1, q1, #15\n vqdmulh.s32 q0, q0, q1\n"
        "vstrw.32 q0, [r12], #16\n")
    "   pop {r4, pc}\n")

#endif
