/* SPDX-License-Identifier: MIT */
/* The gate of SwiGLU and its kin; portable/el_gate_loop.h has the sums. */
#ifndef EL_GATE_LOOP_H
#define EL_GATE_LOOP_H

#include "el_lut.h"
#include "el_thumb2.h"

/* r8 and r9 point at the table's entries 128 and 129, so that a signed index serves. r10 is
 * 2^(16 + up - down), or one less where that does not fit, and r11 is 0xFF00. */
#ifdef __ARM_FEATURE_DSP
#define EL_INDEX(x) "smulwb r6, r10, " x "\n"
#define EL_INTERPOLATE "and r6, r11, r6, lsl #8\n smlawb r6, r6, r7, lr\n"
#else
#define EL_INDEX(x) "lsls r6, " x ", #16\n smull r7, r6, r6, r10\n"
#define EL_INTERPOLATE "uxtb r6, r6\n muls r6, r7\n add r6, lr, r6, asr #8\n"
#endif
#define EL_LUT_TIMES(x)                                                                            \
    "asrs " x ", r3\n" EL_INDEX(x) "ssat r6, #16, r6\n asrs r7, r6, #8\n"                          \
    "ldrsh lr, [r8, r7, lsl #1]\n ldrsh r7, [r9, r7, lsl #1]\n sub r7, lr\n" EL_INTERPOLATE        \
    "muls " x ", r6\n asrs " x ", #15\n"

EL_ROUTINE(void, el_gate_values, (const int32_t *x, const int32_t *other, uint32_t count,
               int32_t drop, const int16_t *table, int32_t factor, int32_t *out),
    "   mov r12, sp\n"
    "   push {r4-r11, lr}\n"
    "   ldm r12, {r8, r10, r12}\n"
    "   add r9, r8, #2\n mov r11, #0xFF00\n"
    EL_EACH("r2", 4,
        ".rept 2\n"
        "ldm r0!, {r4, r5}\n" EL_LUT_TIMES("r4") EL_LUT_TIMES("r5")
        "ldm r1!, {r6, r7}\n" EL_MUL_Q16("r6", "r6", "r4") EL_MUL_Q16("r7", "r7", "r5")
        "stm r12!, {r6, r7}\n"
        ".endr\n",
        "ldr r4, [r0], #4\n" EL_LUT_TIMES("r4")
        "ldr r6, [r1], #4\n" EL_MUL_Q16("r6", "r6", "r4") "str r6, [r12], #4\n")
    "   pop {r4-r11, pc}\n")

static inline void el_gate_by_lut(const int32_t *x, const int32_t *other, uint32_t count,
    int32_t drop, el_lut lut, int32_t *out)
{
    const int32_t factor = lut.up == 15 ? INT32_MAX : 1 << el_max(16 + lut.up - lut.down, 0);
    el_gate_values(x, other, count, drop, lut.table + 128, factor, out);
}

#endif
