/* SPDX-License-Identifier: MIT */
/* How large a run of mantissas is; portable/el_absmax.h has the definitions. */
#ifndef EL_ABSMAX_H
#define EL_ABSMAX_H

#include "el_math.h"
#include "el_thumb1.h"

#define EL_COMPLEMENT(x) "asrs r3, " x ", #31\n eors " x ", r3\n"

EL_ROUTINE(int32_t, el_absmax, (const int32_t *x, uint32_t count),
    "   push {r4-r7, lr}\n"
    "   movs r2, #0\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r4-r7}\n"
        ".irp i, 4,5,6,7\n" EL_COMPLEMENT("r\\i") EL_RAISE("r2", "r\\i", "\\i\\()") ".endr\n",
        "ldm r0!, {r4}\n" EL_COMPLEMENT("r4") EL_RAISE("r2", "r4", "8"))
    "   movs r0, r2\n"
    "   pop {r4-r7, pc}\n"
    "   .irp i, 4,5,6,7\n" EL_RAISED("r2", "r\\i", "\\i\\()") ".endr\n"
    EL_RAISED("r2", "r4", "8"))

EL_ROUTINE(uint32_t, el_bits_of, (const int32_t *x, uint32_t count),
    "   push {r4-r7, lr}\n"
    "   movs r2, #0\n"
    EL_EACH("r1", 8,
        ".rept 2\n ldm r0!, {r4-r7}\n"
        ".irp x, r4,r5,r6,r7\n" EL_COMPLEMENT("\\x") "orrs r2, \\x\n .endr\n"
        ".endr\n",
        "ldm r0!, {r4}\n" EL_COMPLEMENT("r4") "orrs r2, r4\n")
    "   movs r0, r2\n"
    "   pop {r4-r7, pc}\n")

static inline int32_t el_magnitude(const int32_t *x, uint32_t count)
{
    return el_bit_length(el_bits_of(x, count));
}

#endif
