/* SPDX-License-Identifier: MIT */
/* The two passes of a norm; portable/el_norm_loops.h has the sums. */
#ifndef EL_NORM_LOOPS_H
#define EL_NORM_LOOPS_H

#include "el_math.h"
#include "el_thumb2.h"

/* r2 is up + 1, so what is squared is the high half. */
#ifdef __ARM_FEATURE_DSP
#define EL_SQUARE(x) "lsls " x ", r2\n smlaltt r0, r1, " x ", " x "\n"
#else
#define EL_SQUARE(x) "lsls " x ", r2\n asrs " x ", #16\n smlal r0, r1, " x ", " x "\n"
#endif

EL_ROUTINE(uint64_t, el_sum_squares, (const int32_t *x, uint32_t count, int32_t up),
    "   push {r4-r11, lr}\n"
    "   mov r12, r0\n mov r3, r1\n movs r0, #0\n movs r1, #0\n adds r2, #1\n"
    EL_EACH("r3", 8,
        "ldm r12!, {r4-r11}\n .irp x, r4,r5,r6,r7,r8,r9,r10,r11\n" EL_SQUARE("\\x") ".endr\n",
        "ldr r4, [r12], #4\n" EL_SQUARE("r4"))
    "   pop {r4-r11, pc}\n")

#define EL_NORMALISE(x)                                                                            \
    "lsls " x ", r2\n smull lr, " x ", " x ", r3\n"                                                \
    "ldrh lr, [r8], #2\n" EL_MUL_Q16(x, x, "lr")
#ifdef __ARM_FEATURE_DSP /* the weights start on a word */
#define EL_NORMALISE_FOUR                                                                          \
    "ldm r8!, {r9, lr}\n .irp x, r4,r5,r6,r7\n lsls \\x, r2\n .endr\n"                             \
    ".irp x, r4,r5,r6,r7\n smmul \\x, \\x, r3\n .endr\n"                                           \
    "smulwb r4, r4, r9\n smulwt r5, r5, r9\n smulwb r6, r6, lr\n smulwt r7, r7, lr\n"
#else
#define EL_NORMALISE_FOUR ".irp x, r4,r5,r6,r7\n" EL_NORMALISE("\\x") ".endr\n"
#endif

EL_ROUTINE(void, el_scale_by_weights, (const int32_t *x, uint32_t count, int32_t up,
               int32_t inverse, const int16_t *weights, int32_t *out),
    "   push {r4-r9, lr}\n"
    "   ldrd r8, r12, [sp, #28]\n"
    "   lsls r3, #16\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r4-r7}\n" EL_NORMALISE_FOUR "stm r12!, {r4-r7}\n",
        "ldr r4, [r0], #4\n" EL_NORMALISE("r4") "str r4, [r12], #4\n")
    "   pop {r4-r9, pc}\n")

#endif
