/* SPDX-License-Identifier: MIT */
/* The gate of SwiGLU and its kin; portable/el_gate_loop.h has the sums. */
#ifndef EL_GATE_LOOP_H
#define EL_GATE_LOOP_H

#include "el_lut.h"
#include "el_thumb1.h"

/* r3: drop, r8: 2^up, r9: down, r12: the table's entry 128, so that a signed index serves */
EL_ROUTINE(void, el_gate_values, (const int32_t *x, const int32_t *other, int32_t *out,
               int32_t drop, const el_lut *lut, const int32_t *end),
    EL_SAVE_ALL
    "   ldr r4, [sp, #36]\n ldr r5, [sp, #40]\n mov lr, r5\n"
    "   ldm r4, {r4-r6}\n"
    "   movs r7, #1\n lsls r7, r5\n mov r8, r7\n mov r9, r6\n"
    "   adds r4, #128\n adds r4, #128\n mov r12, r4\n"
    "1: ldm r0!, {r4}\n asrs r4, r3\n"
    "   mov r5, r8\n muls r5, r4\n mov r6, r9\n asrs r5, r6\n"
    "   sxth r6, r5\n cmp r6, r5\n bne 3f\n"
    "2: asrs r6, r5, #8\n lsls r6, #1\n add r6, r12\n"
    "   ldrh r7, [r6]\n ldrh r6, [r6, #2]\n sxth r7, r7\n sxth r6, r6\n"
    "   subs r6, r7\n uxtb r5, r5\n muls r6, r5\n asrs r6, #8\n adds r6, r7\n"
    "   muls r4, r6\n asrs r4, #15\n"
    "   ldm r1!, {r5}\n" EL_MUL_Q16("r5", "r4", "r6")
    "   stm r2!, {r5}\n"
    "   cmp r2, lr\n"
    "   bne 1b\n"
    EL_RESTORE_ALL
    "3: asrs r5, #31\n movs r6, #1\n lsls r6, #15\n subs r6, #1\n eors r5, r6\n" /* clamps */
    "   b 2b\n")

static inline void el_gate_by_lut(const int32_t *x, const int32_t *other, uint32_t count,
    int32_t drop, el_lut lut, int32_t *out)
{
    el_gate_values(x, other, out, drop, &lut, out + count);
}

#endif
