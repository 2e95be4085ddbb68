/* SPDX-License-Identifier: MIT */
/* The gate of SwiGLU and its kin; portable/el_gate_loop.h has the sums. */
#ifndef EL_GATE_LOOP_H
#define EL_GATE_LOOP_H

#include "el_lut.h"
#include "el_helium.h"

/* Eight at a time, in 16 bits. VLD2 and VST2 keep the even and odd mantissas apart. A saturating
 * shift by `left`, in q3, makes the index and clamps it. r4 and r5 are the table and its
 * second entry. */
EL_ROUTINE(void, el_gate_eights, (const int32_t *x, const int32_t *other, int32_t *out,
               int32_t drop, const int16_t *table, int32_t left, uint32_t eights),
    "   mov r12, sp\n push {r4, r5, lr}\n vpush {d8-d11}\n"
    "   ldm r12, {r4, r5, lr}\n"
    "   vdup.16 q3, r5\n adds r5, r4, #2\n negs r3, r3\n mov r12, #128\n"
    "1: vld20.32 {q0, q1}, [r0]\n vld21.32 {q0, q1}, [r0]!\n"
    "   vshl.s32 q0, r3\n vshl.s32 q1, r3\n vmovnt.i32 q0, q1\n"
    "   vqshl.s16 q1, q0, q3\n vshr.s16 q2, q1, #8\n vadd.i16 q2, q2, r12\n"
    "   vldrh.u16 q4, [r5, q2, uxtw #1]\n vshllb.u8 q1, q1, #7\n vldrh.u16 q5, [r4, q2, uxtw #1]\n"
    "   vsub.i16 q4, q4, q5\n vqdmulh.s16 q4, q4, q1\n vadd.i16 q4, q4, q5\n"
    "   vqdmulh.s16 q4, q4, q0\n"
    "   vld20.32 {q0, q1}, [r1]\n vshllb.s16 q2, q4, #15\n"
    "   vld21.32 {q0, q1}, [r1]!\n vshllt.s16 q4, q4, #15\n"
    "   vqdmulh.s32 q0, q0, q2\n vqdmulh.s32 q1, q1, q4\n"
    "   vst20.32 {q0, q1}, [r2]\n vst21.32 {q0, q1}, [r2]!\n"
    "   le lr, 1b\n"
    "   vpop {d8-d11}\n pop {r4, r5, pc}\n")

static inline void el_gate_by_lut(const int32_t *x, const int32_t *other, uint32_t count,
    int32_t drop, el_lut lut, int32_t *out)
{
    if (count >= 8u) { /* a last eight that is not whole overlaps the one before */
        const uint32_t last = count - 8u;
        el_gate_eights(x, other, out, drop, lut.table, lut.up - lut.down, count / 8u);
        if (count % 8u) {
            el_gate_eights(x + last, other + last, out + last, drop, lut.table,
                lut.up - lut.down, 1);
        }
        return;
    }
    for (uint32_t i = 0; i < count; i++) {
        const int32_t value = x[i] >> drop;
        out[i] = el_mul_q16(other[i], (value * el_lut_at(lut, value)) >> 15);
    }
}

#endif
