/* SPDX-License-Identifier: MIT */
#ifndef EL_ADD_LOOP_H
#define EL_ADD_LOOP_H

#include "el_shift.h"
#include "el_shifted_operand.h"
#include "el_thumb2.h"

#define EL_ADD_SCALED(a, b) "asr " a ", r12\n mla " a ", " b ", lr, " a "\n"

/* Usually one operand shifts right and the other left, which is a product. */
EL_ROUTINE(void, el_add_scaled, (const int32_t *a, const int32_t *b, uint32_t count, int32_t *out,
               int32_t a_down, int32_t b_factor),
    "   push {r4-r11, lr}\n"
    "   ldrd r12, lr, [sp, #36]\n"
    EL_EACH("r2", 4,
        "ldm r0!, {r4-r7}\n ldm r1!, {r8-r11}\n"
        EL_ADD_SCALED("r4", "r8") EL_ADD_SCALED("r5", "r9")
        EL_ADD_SCALED("r6", "r10") EL_ADD_SCALED("r7", "r11")
        "stm r3!, {r4-r7}\n",
        "ldr r4, [r0], #4\n ldr r8, [r1], #4\n" EL_ADD_SCALED("r4", "r8") "str r4, [r3], #4\n")
    "   pop {r4-r11, pc}\n")

/* out = ((a.x << a.up) >> a.down) + the same for b. `out` is neither, and no bits are lost
 * above. */
static inline void el_add_operands(el_shifted_operand a, el_shifted_operand b, uint32_t count,
    int32_t *out)
{
    const el_shifted_operand *lower = a.up - a.down < b.up - b.down ? &a : &b;
    const el_shifted_operand *higher = lower == &a ? &b : &a;
    const int32_t *right = lower->x, *left = higher->x;
    int32_t down = lower->down - lower->up, up = higher->up - higher->down;
    if (down < 0) { /* both shift left */
        el_shift(right, count, -down, 0, out);
        right = out;
        down = 0;
    } else if (up < 0) { /* both shift right */
        el_shift(left, count, 0, -up, out);
        left = out;
        up = 0;
    }
    el_add_scaled(right, left, count, out, down, 1 << up);
}

#endif
