/* SPDX-License-Identifier: MIT */
/* Rotates four pairs of mantissas at a time; portable/el_rotate.h has the sums. */
#ifndef EL_ROTATE_H
#define EL_ROTATE_H

#include "el_helium.h"
#include "el_rotation.h"

/* q4, q5: cos and sin, q6: the pairs' indices, q7: those in a head. r1, r8: x and its partners,
 * r2, r9: the same in out. Only the stores are predicated: spare lanes read a head's first pair. */
EL_ROUTINE(void, el_rotate, (const el_rotation *rotation, const int32_t *x, int32_t *out),
    "   push {r4-r10, lr}\n vpush {d8-d15}\n"
    "   add r3, r0, #128\n ldm r3, {r3-r7}\n" /* pairs, pitch, partner, dim, n_heads */
    "   add r8, r1, r5, lsl #2\n add r9, r2, r5, lsl #2\n mov r10, #0\n"
    "1: vldrw.u32 q5, [r0, #64]\n vldrw.u32 q4, [r0], #16\n"
    "   vshl.i32 q4, q4, #15\n vshl.i32 q5, q5, #15\n"
    "   vidup.u32 q6, r10, #1\n vmov.i32 q7, #0\n vctp.32 r3\n vpst\n vmult.i32 q7, q6, r4\n"
    "   dls lr, r7\n"
    "2: vldrw.u32 q0, [r1, q7, uxtw #2]\n vqdmulh.s32 q2, q0, q4\n"
    "   vldrw.u32 q1, [r8, q7, uxtw #2]\n vqdmulh.s32 q3, q1, q5\n vsub.i32 q2, q2, q3\n"
    "   vqdmulh.s32 q0, q0, q5\n vqdmulh.s32 q1, q1, q4\n vadd.i32 q0, q0, q1\n"
    "   vpstt\n vstrwt.32 q2, [r2, q7, uxtw #2]\n vstrwt.32 q0, [r9, q7, uxtw #2]\n"
    "   vadd.i32 q7, q7, r6\n"
    "   le lr, 2b\n"
    "   subs r3, #4\n"
    "   bgt 1b\n"
    "   vpop {d8-d15}\n pop {r4-r10, pc}\n")

#endif
