/* SPDX-License-Identifier: MIT */
/* Rotates pairs of mantissas, each through all the heads; portable/el_rotate.h has the sums. */
#ifndef EL_ROTATE_H
#define EL_ROTATE_H

#include "el_thumb1.h"
#include "el_rotation.h"

/* Leaves el_mul_q16 of r6 by the cosine in `by_cos`, and by the sine in r6. */
#define EL_BY_BOTH(by_cos)                                                                         \
    "uxth r7, r6\n asrs r6, #16\n"                                                                 \
    "movs " by_cos ", r7\n muls " by_cos ", r2\n asrs " by_cos ", #16\n muls r7, r3\n"             \
    "asrs r7, #16\n"                                                                               \
    "mov r9, r7\n movs r7, r6\n muls r7, r2\n adds " by_cos ", r7\n muls r6, r3\n add r6, r9\n"

/* `partner` and `step` are in bytes. They are in r10 and r12, and the last head is in lr. */
EL_ROUTINE(void, el_rotate_pair, (const int32_t *x, int32_t *out, int32_t cos, int32_t sin,
               uint32_t partner, uint32_t step, const int32_t *last),
    EL_SAVE_ALL
    "   add r6, sp, #36\n ldm r6, {r4-r6}\n mov r10, r4\n mov r12, r5\n mov lr, r6\n"
    "1: ldr r6, [r0]\n" EL_BY_BOTH("r4") "mov r8, r6\n"
    "   mov r6, r10\n ldr r6, [r0, r6]\n" EL_BY_BOTH("r5")
    "   subs r4, r6\n add r5, r8\n"
    "   mov r6, r10\n str r4, [r1]\n str r5, [r1, r6]\n"
    "   add r0, r12\n add r1, r12\n"
    "   cmp r1, lr\n"
    "   bls 1b\n"
    EL_RESTORE_ALL)

static inline void el_rotate(const el_rotation *rotation, const int32_t *x, int32_t *out)
{
    const uint32_t last = (rotation->n_heads - 1u) * rotation->dim;
    for (uint32_t i = 0, at = 0; i < rotation->pairs; i++, at += rotation->pitch) {
        el_rotate_pair(x + at, out + at, rotation->cos[i], rotation->sin[i], 4u * rotation->partner,
            4u * rotation->dim, out + at + last);
    }
}

#endif
