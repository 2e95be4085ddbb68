/* SPDX-License-Identifier: MIT */
/* What happens to a head's running sums. */
#ifndef EL_SUMS_H
#define EL_SUMS_H

#include "el_math.h"
#include "el_thumb1.h"

/* sums = (sums >> keep) + (found >> drop) */
EL_ROUTINE(void, el_merge_sums, (const int32_t *found, uint32_t count, int32_t keep, int32_t drop,
               int32_t *sums),
    "   push {r4-r6, lr}\n"
    "   ldr r4, [sp, #16]\n"
    EL_UNROLLED("r1", 4,
        "ldr r5, [r4]\n ldm r0!, {r6}\n asrs r5, r2\n asrs r6, r3\n adds r5, r6\n stm r4!, {r5}\n")
    "   pop {r4-r6, pc}\n")

/* sums = el_mul_q16(sums, reciprocal), where the reciprocal has 15 bits. */
EL_ROUTINE(void, el_divide_sums, (int32_t *sums, uint32_t count, int32_t reciprocal),
    "   push {r4, lr}\n"
    EL_UNROLLED("r1", 4, "ldr r3, [r0]\n" EL_MUL_Q16("r3", "r2", "r4") "stm r0!, {r3}\n")
    "   pop {r4, pc}\n")

#endif
