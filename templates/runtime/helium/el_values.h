/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for values, and a faster one for a cache that holds values alone.
 *
 * There the 32 slots of a dimension are together, and the weights stay in four vectors.
 */
#ifndef EL_VALUES_H
#define EL_VALUES_H

#include "el_helium.h"
#include "el_lanes.h"
#include "el_sums.h"

#define EL_VALUES_LOOP(load)                                                                       \
    "   mov r12, lr\n subs r3, r1\n lsrs r3, #1\n vmov.i32 q0, #0\n vmov.i32 q1, #0\n"             \
    "   dls lr, r3\n"                                                                              \
    "1: ldrh r3, [r1], #2\n"                                                                       \
    "   .irp sums, q0,q1\n" load "vmla.s32 \\sums, q2, r3\n .endr\n"                               \
    "   le lr, 1b\n"                                                                               \
    "   vstrw.32 q0, [r2]\n vstrw.32 q1, [r2, #16]\n"                                              \
    EL_RETURN_TO_R12

EL_VALUES_ROUTINE(el_sum_values_int8, EL_VALUES_LOOP("vldrb.s32 q2, [r0], #4\n"))
EL_VALUES_ROUTINE(el_sum_values_int16, EL_VALUES_LOOP("vldrh.s32 q2, [r0], #8\n"))

#define EL_VALUES_ALONE

/* Merges four dimensions at a time, with the weights in the first few vectors, and returns. */
#define EL_ACCUMULATE_FOURS(vectors)                                                               \
    "1: .irp sum, r2,r4,r6,r12\n"                                                                  \
    "   vldrb.s16 q4, [r0], #32\n vmladav.s16 \\sum, q4, q0\n"                                     \
    "   .irp i, 1,2,3\n .if \\i < " vectors "\n"                                                   \
    "   vldrb.s16 q4, [r0, #8 * \\i - 32]\n vmladava.s16 \\sum, q4, q\\i\n"                        \
    "   .endif\n .endr\n"                                                                          \
    "   .endr\n"                                                                                   \
    EL_GATHER("q4", "r2", "r4", "r6", "r12")                                                       \
    "   vldrw.u32 q5, [r3]\n vshl.s32 q4, r7\n vshl.s32 q5, r5\n vadd.i32 q5, q5, q4\n"            \
    "   vstrw.32 q5, [r3], #16\n"                                                                  \
    "   le lr, 1b\n"                                                                               \
    "   vpop {d8-d11}\n pop {r4-r7, pc}\n"

/* A block whose slots `end` early reads only those. The shifts are leftward, so negative. */
EL_ROUTINE(void, el_accumulate_fours, (const void *values, const int16_t *weights, uint32_t end,
               int32_t *sums, int32_t keep, int32_t drop, uint32_t fours),
    "   mov r12, sp\n push {r4-r7, lr}\n vpush {d8-d11}\n"
    "   ldm r12, {r5, r7, lr}\n"
    "   vldrh.u16 q0, [r1]\n vldrh.u16 q1, [r1, #16]\n"
    "   vldrh.u16 q2, [r1, #32]\n vldrh.u16 q3, [r1, #48]\n"
    "   cmp r2, #24\n"
    "   bls 2f\n"
    EL_ACCUMULATE_FOURS("4")
    "2: cmp r2, #16\n"
    "   bls 3f\n"
    EL_ACCUMULATE_FOURS("3")
    "3: cmp r2, #8\n"
    "   bls 4f\n"
    EL_ACCUMULATE_FOURS("2")
    "4:\n" EL_ACCUMULATE_FOURS("1"))

static inline void el_accumulate_alone(const uint8_t *values, uint32_t first, uint32_t end,
    const int16_t *weights, el_merge merge, int32_t *sums)
{
    const uint32_t whole = merge.count & ~3u;
    (void)first;
    if (whole) {
        el_accumulate_fours(values, weights, end, sums, -merge.keep, -merge.drop, whole / 4u);
    }
    if (whole < merge.count) {
        int32_t last[4] = {0, 0, 0, 0};
        el_accumulate_fours(values + whole * EL_KEY_BLOCK, weights, end, last, 0, 0, 1);
        el_merge_sums(last, merge.count - whole, merge.keep, merge.drop, sums + whole);
    }
}

#endif
