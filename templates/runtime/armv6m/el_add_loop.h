/* SPDX-License-Identifier: MIT */
#ifndef EL_ADD_LOOP_H
#define EL_ADD_LOOP_H

#include "el_shifted_operand.h"
#include "el_thumb1.h"

/* r3 and r4 are a's shifts, and r5 is b's right one. b's left one takes turns in r6. */
EL_ROUTINE(void, el_add_shifted, (const el_shifted_operand *a, const el_shifted_operand *b,
    int32_t *out, const int32_t *end),
    "   push {r4-r7, lr}\n"
    "   mov lr, r3\n"
    "   ldm r0, {r0, r3, r4}\n"
    "   ldr r5, [r1, #8]\n ldr r6, [r1, #4]\n mov r12, r6\n ldr r1, [r1]\n"
    "1: ldm r1!, {r7}\n mov r6, r12\n lsls r7, r6\n asrs r7, r5\n"
    "   ldm r0!, {r6}\n lsls r6, r3\n asrs r6, r4\n"
    "   adds r6, r7\n"
    "   stm r2!, {r6}\n"
    "   cmp r2, lr\n"
    "   bne 1b\n"
    "   pop {r4-r7, pc}\n")

/* out = ((a.x << a.up) >> a.down) + the same for b */
static inline void el_add_operands(el_shifted_operand a, el_shifted_operand b, uint32_t count,
    int32_t *out)
{
    if (count) {
        el_add_shifted(&a, &b, out, out + count);
    }
}

#endif
