/* SPDX-License-Identifier: MIT */
/* What happens to a head's running sums. */
#ifndef EL_SUMS_H
#define EL_SUMS_H

#include "el_math.h"
#include "el_thumb2.h"

#define EL_MERGE(sum, found) "asr " sum ", r2\n asr " found ", r3\n add " sum ", " found "\n"

/* sums = (sums >> keep) + (found >> drop) */
EL_ROUTINE(void, el_merge_sums, (const int32_t *found, uint32_t count, int32_t keep, int32_t drop,
               int32_t *sums),
    "   ldr r12, [sp]\n"
    "   push {r4-r11, lr}\n"
    EL_EACH("r1", 4,
        "ldm r12, {r4-r7}\n ldm r0!, {r8-r11}\n"
        EL_MERGE("r4", "r8") EL_MERGE("r5", "r9") EL_MERGE("r6", "r10") EL_MERGE("r7", "r11")
        "stm r12!, {r4-r7}\n",
        "ldr r4, [r12]\n ldr r8, [r0], #4\n" EL_MERGE("r4", "r8") "str r4, [r12], #4\n")
    "   pop {r4-r11, pc}\n")

/* sums = el_mul_q16(sums, reciprocal), where the reciprocal has 15 bits. */
EL_ROUTINE(void, el_divide_sums, (int32_t *sums, uint32_t count, int32_t reciprocal),
    "   push {r4-r6, lr}\n"
    "   lsls r2, #16\n"
    EL_EACH("r1", 4,
        "ldm r0, {r3-r6}\n .irp x, r3,r4,r5,r6\n smull lr, \\x, \\x, r2\n .endr\n"
        "stm r0!, {r3-r6}\n",
        "ldr r3, [r0]\n smull lr, r3, r3, r2\n str r3, [r0], #4\n")
    "   pop {r4-r6, pc}\n")

#endif
