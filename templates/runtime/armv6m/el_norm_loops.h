/* SPDX-License-Identifier: MIT */
/* The two passes of a norm; portable/el_norm_loops.h has the sums. */
#ifndef EL_NORM_LOOPS_H
#define EL_NORM_LOOPS_H

#include "el_math.h"
#include "el_thumb1.h"

#define EL_SQUARE(x) "lsls " x ", r2\n asrs " x ", #15\n muls " x ", " x "\n"

/* A square is at most 2^30, so three add up with no carry. */
EL_ROUTINE(uint64_t, el_sum_squares, (const int32_t *x, uint32_t count, int32_t up),
    "   push {r4-r7, lr}\n"
    "   movs r3, r0\n movs r4, r1\n movs r0, #0\n movs r1, #0\n"
    EL_EACH("r4", 3,
        "ldm r3!, {r5-r7}\n" EL_SQUARE("r5") EL_SQUARE("r6") EL_SQUARE("r7")
        "adds r5, r6\n adds r5, r7\n movs r6, #0\n adds r0, r5\n adcs r1, r6\n",
        "ldm r3!, {r5}\n" EL_SQUARE("r5") "movs r6, #0\n adds r0, r5\n adcs r1, r6\n")
    "   pop {r4-r7, pc}\n")

EL_ROUTINE(void, el_scale_by_weights, (const int32_t *x, uint32_t count, int32_t up,
               int32_t inverse, const int16_t *weights, int32_t *out),
    "   push {r4-r7, lr}\n"
    "   ldr r4, [sp, #20]\n ldr r5, [sp, #24]\n"
    "   lsls r1, #1\n adds r1, r4\n mov r12, r1\n"
    "1: ldm r0!, {r6}\n lsls r6, r2\n" EL_MUL_Q16("r6", "r3", "r7")
    "   ldrh r1, [r4]\n sxth r1, r1\n" EL_MUL_Q16("r6", "r1", "r7")
    "   stm r5!, {r6}\n"
    "   adds r4, #2\n"
    "   cmp r4, r12\n"
    "   bne 1b\n"
    "   pop {r4-r7, pc}\n")

#endif
