/* SPDX-License-Identifier: MIT */
/* How large a run of mantissas is; portable/el_absmax.h has the definitions. */
#ifndef EL_ABSMAX_H
#define EL_ABSMAX_H

#include "el_math.h"
#include "el_thumb2.h"

#define EL_ABSMAX_OF(x, label) "eor " x ", " x ", " x ", asr #31\n" EL_RAISE("r12", x, label)

EL_ROUTINE(int32_t, el_absmax, (const int32_t *x, uint32_t count),
    "   push {r4-r9, lr}\n"
    "   mov r12, #0\n"
    EL_EACH("r1", 8,
        "ldm r0!, {r2-r9}\n .irp i, 2,3,4,5,6,7,8,9\n" EL_ABSMAX_OF("r\\i", "\\i\\()") ".endr\n",
        "ldr r2, [r0], #4\n" EL_ABSMAX_OF("r2", "10"))
    "   mov r0, r12\n"
    "   pop {r4-r9, pc}\n"
    "   .irp i, 2,3,4,5,6,7,8,9\n" EL_RAISED("r12", "r\\i", "\\i\\()") ".endr\n"
    EL_RAISED("r12", "r2", "10"))

#define EL_BITS_OF(x) "eor " x ", " x ", " x ", asr #31\n orr r12, r12, " x "\n"

#ifdef __ARM_FEATURE_DSP
/* Marks each bit that differs from the next, in the high halves of two values. */
#define EL_STEPS_OF(a, b)                                                                          \
    "pkhtb " a ", " a ", " b ", asr #16\n eor " a ", " a ", " a ", lsl #1\n orr r12, r12, " a "\n"

/* The high halves tell, unless every value has under 17 bits. Only then are the words read. */
EL_ROUTINE(int32_t, el_magnitude, (const int32_t *x, uint32_t count),
    "   push {r0, r1, r4-r9, lr}\n"
    "   mov r12, #0\n"
    EL_EACH("r1", 8,
        "ldm r0!, {r2-r9}\n" EL_STEPS_OF("r2", "r3") EL_STEPS_OF("r4", "r5")
        EL_STEPS_OF("r6", "r7") EL_STEPS_OF("r8", "r9"),
        "ldr r2, [r0], #4\n" EL_STEPS_OF("r2", "r2"))
    "   orr r0, r12, r12, lsl #16\n"
    "   lsrs r0, #17\n"
    "   beq 5f\n"
    "   clz r0, r0\n"
    "   rsb r0, r0, #48\n"
    "   pop {r1, r2, r4-r9, pc}\n"
    "5: pop {r0, r1}\n"
    "   mov r12, #0\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r2-r5}\n .irp x, r2,r3,r4,r5\n" EL_BITS_OF("\\x") ".endr\n",
        "ldr r2, [r0], #4\n" EL_BITS_OF("r2"))
    "   clz r0, r12\n"
    "   rsb r0, r0, #32\n"
    "   pop {r4-r9, pc}\n")
#else
EL_ROUTINE(int32_t, el_magnitude, (const int32_t *x, uint32_t count),
    "   push {r4-r9, lr}\n"
    "   mov r12, #0\n"
    EL_EACH("r1", 8,
        "ldm r0!, {r2-r9}\n .irp x, r2,r3,r4,r5,r6,r7,r8,r9\n" EL_BITS_OF("\\x") ".endr\n",
        "ldr r2, [r0], #4\n" EL_BITS_OF("r2"))
    "   clz r0, r12\n"
    "   rsb r0, r0, #32\n"
    "   pop {r4-r9, pc}\n")
#endif

#endif
