/* SPDX-License-Identifier: MIT */
/* The loop of el_narrow_query. */
#ifndef EL_NARROW_H
#define EL_NARROW_H

#include "el_math.h"
#include "el_thumb2.h"

/* r2 is up + 1, so what is scaled is the high half. */
#ifdef __ARM_FEATURE_DSP
#define EL_SCALE_HIGH(x) "smlatb " x ", " x ", r3, lr\n"
#else
#define EL_SCALE_HIGH(x) "asrs " x ", #16\n mla " x ", " x ", r3, lr\n"
#endif
#define EL_NARROW(x)                                                                               \
    "lsls " x ", r2\n" EL_SCALE_HIGH(x) "asr " x ", r8\n strh " x ", [r9], #2\n add r12, " x "\n"

/* Returns the sum of the results. */
EL_ROUTINE(int32_t, el_narrow, (const int32_t *x, uint32_t count, int32_t up, int32_t scale,
               int32_t drop, int16_t *out),
    "   push {r4-r9, lr}\n"
    "   ldrd r8, r9, [sp, #28]\n"
    "   mov r12, #0\n movs r4, #1\n lsl r4, r8\n lsr lr, r4, #1\n adds r2, #1\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r4-r7}\n .irp x, r4,r5,r6,r7\n" EL_NARROW("\\x") ".endr\n",
        "ldr r4, [r0], #4\n" EL_NARROW("r4"))
    "   mov r0, r12\n"
    "   pop {r4-r9, pc}\n")

#endif
