/* SPDX-License-Identifier: MIT */
/* The loops of el_block_softmax.h, on eight slots at a time. */
#ifndef EL_EXP_SCORES_H
#define EL_EXP_SCORES_H

#include "el_helium.h"
#include "el_lanes.h"

/* Returns the largest exponent. A shift reads a byte, so the amounts saturate to bytes. */
EL_ROUTINE(int32_t, el_factors_of, (const uint16_t *scales, uint16_t *factors, uint32_t count,
               int32_t unit_bits),
    "   push {r4, lr}\n mov r12, r0\n movs r4, #0\n"
    EL_VECTORS(16, "r2", "vldrh.u16 q0, [r0], #16\n vmaxv.u16 r4, q0\n")
    "   lsrs r0, r4, #8\n"
    EL_VECTORS(16, "r2",
        "vldrh.u16 q0, [r12], #16\n vshr.u16 q1, q0, #8\n vsub.i16 q1, q1, r0\n"
        "vqmovnb.s16 q1, q1\n"
        "vmovlb.u8 q0, q0\n vshl.u16 q0, r3\n vshl.u16 q0, q0, q1\n vstrh.16 q0, [r1], #16\n")
    "   pop {r4, pc}\n")

static inline int32_t el_shift_factors(const uint16_t *scales, uint32_t first, uint32_t end,
    int32_t unit_bits, uint16_t *factors)
{
    return el_factors_of(scales + first, factors + first, end - first, unit_bits);
}

EL_ROUTINE(void, el_clear_weights, (int16_t *weights),
    "   vmov.i32 q0, #0\n .irp at, 0,16,32,48\n vstrh.16 q0, [r0, #\\at]\n .endr\n"
    "   bx lr\n")

/* A score less the best one's ceiling saturates to 16 bits: a whole byte, which is the shift,
 * and a byte of fraction. r4 is exp2, r5 is that ceiling, and q3 is 255. */
#define EL_EIGHT_WEIGHTS                                                                           \
    "vld20.32 {q0, q1}, [r12]\n vld21.32 {q0, q1}, [r12]!\n"                                       \
    "vqsub.s32 q0, q0, r5\n vqmovnb.s32 q0, q0\n vqsub.s32 q1, q1, r5\n vqmovnt.s32 q0, q1\n"      \
    "vbic q1, q3, q0\n vshr.s16 q0, q0, #8\n vldrh.u16 q2, [r4, q1, uxtw #1]\n"                    \
    "vshl.u16 q2, q2, q0\n"                                                                        \
    "vldrh.u16 q0, [r6], #16\n vqrdmulh.s16 q0, q0, q2\n"

#define EL_RAISE_BEST "vldrw.u32 q0, [r4], #16\n vmaxv.s32 r1, q0\n"
#define EL_START_WEIGHTS "ldr r4, [sp, #16]\n bic r5, r1, #255\n vmov.i16 q3, #255\n"
#define EL_KEEP_EIGHT "vaddva.u16 r0, q2\n vstrh.16 q0, [r2], #16\n"

/* r12: the scores, r6: the factors. A whole block needs no loop. VLD2 cannot be predicated, so the
 * last few slots of another read up to 28 bytes more of the stack. */
EL_EXP_SCORES_ROUTINE(
    "   push {r4-r6, lr}\n"
    "   mov r12, r0\n mov r4, r0\n mov r6, r1\n ldr r1, [r0]\n movs r0, #0\n"
    "   cmp r3, #32\n"
    "   bne 2f\n"
    "   .rept 8\n" EL_RAISE_BEST ".endr\n"
    EL_START_WEIGHTS
    "   .rept 4\n" EL_EIGHT_WEIGHTS EL_KEEP_EIGHT ".endr\n"
    "   pop {r4-r6, pc}\n"
    "2:" EL_VECTORS(32, "r3", EL_RAISE_BEST)
    EL_START_WEIGHTS
    "   lsr lr, r3, #3\n wls lr, lr, 4f\n"
    "3:" EL_EIGHT_WEIGHTS EL_KEEP_EIGHT
    "   le lr, 3b\n"
    "4: ands r3, #7\n beq 5f\n"
    EL_EIGHT_WEIGHTS "vctp.16 r3\n vpstt\n vaddvat.u16 r0, q2\n vstrht.16 q0, [r2]\n"
    "5: pop {r4-r6, pc}\n")

#endif
