/* SPDX-License-Identifier: MIT */
/* The loops of el_block_softmax.h. */
#ifndef EL_EXP_SCORES_H
#define EL_EXP_SCORES_H

#include "el_lanes.h"
#include "el_largest.h"

#define EL_FACTOR(at)                                                                              \
    "ldrb r5, [r0, #" at " + 1]\n subs r5, r2, r5\n ldrb r6, [r0, #" at "]\n"                      \
    "lsls r6, r3\n lsrs r6, r5\n strh r6, [r1, #" at "]\n"

/* Returns the largest exponent. r2 is that, and r3 is unit_bits. */
EL_ROUTINE(int32_t, el_factors_of, (const uint16_t *scales, uint16_t *factors, uint32_t count,
               int32_t unit_bits),
    "   push {r0, r2, r4-r6, lr}\n"
    "   movs r4, r2\n ldrb r2, [r0, #1]\n"
    EL_EACH("r4", 4,
        ".irp i, 1,3,5,7\n ldrb r5, [r0, #\\i]\n" EL_RAISE("r2", "r5", "\\i\\()") ".endr\n"
        "adds r0, #8\n",
        "ldrb r5, [r0, #1]\n" EL_RAISE("r2", "r5", "8") "adds r0, #2\n")
    "   pop {r0, r4}\n"
    EL_EACH("r4", 4, ".irp at, 0,2,4,6\n" EL_FACTOR("\\at") ".endr\n adds r0, #8\n adds r1, #8\n",
        EL_FACTOR("0") "adds r0, #2\n adds r1, #2\n")
    "   movs r0, r2\n"
    "   pop {r4-r6, pc}\n"
    "   .irp i, 1,3,5,7,8\n" EL_RAISED("r2", "r5", "\\i\\()") ".endr\n")

static inline int32_t el_shift_factors(const uint16_t *scales, uint32_t first, uint32_t end,
    int32_t unit_bits, uint16_t *factors)
{
    return el_factors_of(scales + first, factors + first, end - first, unit_bits);
}

EL_ROUTINE(void, el_clear_weights, (int16_t *weights),
    "   movs r1, #0\n movs r2, #0\n movs r3, #0\n"
    "   .rept 5\n stm r0!, {r1-r3}\n .endr\n"
    "   str r1, [r0]\n"
    "   bx lr\n")

/* r4: exp2, r5: the best score with its fraction all ones, r12: the total, lr: 2^14.
 * A score 15 bits down gives 0, and its shift might wrap, so that branches. */
#define EL_SOFTMAX_SLOT(at, label)                                                                 \
    "ldm r0!, {r7}\n subs r7, r5, r7\n lsrs r6, r7, #8\n cmp r6, #15\n bhs 1" label "f\n"          \
    "uxtb r7, r7\n lsls r7, #1\n ldrh r7, [r4, r7]\n lsrs r7, r6\n add r12, r7\n"                  \
    "ldrh r6, [r1, #" at "]\n muls r7, r6\n add r7, lr\n lsrs r7, #15\n"                           \
    "2" label ": strh r7, [r2, #" at "]\n"

EL_ROUTINE(uint32_t, el_exp_scores_below, (const int32_t *scores, const uint16_t *factors,
               int16_t *weights, uint32_t count, const int16_t *exp2, int32_t top),
    "   push {r4-r7, lr}\n"
    "   ldr r4, [sp, #20]\n ldr r5, [sp, #24]\n"
    "   movs r6, #0\n mov r12, r6\n movs r6, #1\n lsls r6, #14\n mov lr, r6\n"
    EL_EACH("r3", 4,
        ".irp at, 0,2,4,6\n" EL_SOFTMAX_SLOT("\\at", "\\at\\()") ".endr\n adds r1, #8\n"
        "adds r2, #8\n",
        EL_SOFTMAX_SLOT("0", "8") "adds r1, #2\n adds r2, #2\n")
    "   mov r0, r12\n"
    "   pop {r4-r7, pc}\n"
    "   .irp at, 0,2,4,6,8\n 1\\at: movs r7, #0\n b 2\\at\\()b\n .endr\n")

/* As EL_EXP_SCORES_ROUTINE describes. */
static inline uint64_t el_exp_scores(const int32_t *scores, const uint16_t *factors,
    int16_t *weights, uint32_t count, const int16_t *exp2)
{
    const int32_t best = el_largest(scores, count);
    const uint32_t total = el_exp_scores_below(scores, factors, weights, count, exp2, best | 255);
    return (uint64_t)best << 32 | total;
}

#endif
