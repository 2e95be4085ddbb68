/* SPDX-License-Identifier: MIT */
/* Rotates pairs of mantissas, each through all the heads; portable/el_rotate.h has the sums. */
#ifndef EL_ROTATE_H
#define EL_ROTATE_H

#include "el_thumb2.h"
#include "el_rotation.h"

#ifdef __ARM_FEATURE_DSP
#define EL_LOAD_ANGLE "ldr r6, [r0, #64]\n ldr r5, [r0], #4\n"
#define EL_ROTATE_ONE                                                                              \
    "smulwb r7, r3, r5\n smulwb lr, r4, r6\n sub r7, lr\n"                                         \
    "smulwb r3, r3, r6\n smlawb r4, r4, r5, r3\n"
#else
#define EL_LOAD_ANGLE "ldr r6, [r0, #64]\n ldr r5, [r0], #4\n lsls r5, #16\n lsls r6, #16\n"
#define EL_ROTATE_ONE                                                                              \
    "smull lr, r7, r3, r5\n smull lr, r3, r3, r6\n smull lr, r8, r4, r6\n smull lr, r4, r4, r5\n"  \
    "sub r7, r8\n add r4, r3\n"
#endif

/* r1, r9: the first head's pair in x; r2, r10: in out; r11: the offset of a head; r12: its step.
 * The stack has the pairs left, their step and the last head's offset. */
EL_ROUTINE(void, el_rotate, (const el_rotation *rotation, const int32_t *x, int32_t *out),
    "   push {r4-r11, lr}\n"
    "   add r3, r0, #128\n"
    "   ldm r3, {r3-r7}\n"
    "   add r9, r1, r5, lsl #2\n add r10, r2, r5, lsl #2\n"
    "   lsls r4, #2\n lsl r12, r6, #2\n subs r7, #1\n mul r11, r7, r12\n"
    "   push {r3, r4, r11}\n"
    "1:" EL_LOAD_ANGLE
    "2: ldr r3, [r1, r11]\n ldr r4, [r9, r11]\n"
    EL_ROTATE_ONE
    "   str r7, [r2, r11]\n str r4, [r10, r11]\n"
    "   subs r11, r12\n"
    "   bhs 2b\n"
    "   ldm sp, {r3, r4, r11}\n"
    "   add r1, r4\n add r2, r4\n add r9, r4\n add r10, r4\n"
    "   subs r3, #1\n"
    "   str r3, [sp]\n"
    "   bne 1b\n"
    "   pop {r1-r11, pc}\n")

#endif
