/* SPDX-License-Identifier: MIT */
/* The scalar operations of portable/el_scalar.h, with no CLZ, division or long multiply. */
#ifndef EL_SCALAR_H
#define EL_SCALAR_H

#include <stdint.h>

#include "el_thumb1.h"

EL_ROUTINE(int32_t, el_bit_length, (uint32_t value),
    "   movs r1, #0\n"
    "   .irp bits, 16,8,4,2\n"
    "   lsrs r2, r0, #\\bits\n beq 1f\n movs r0, r2\n adds r1, #\\bits\n"
    "1:\n .endr\n"
    "   lsrs r2, r0, #1\n bics r0, r2\n adds r0, r1\n" /* 0 to 3 take 0, 1, 2 and 2 bits */
    "   bx lr\n")

static inline int32_t el_amount(int32_t amount)
{
    return amount < 0 ? 0 : amount > 31 ? 31 : amount;
}

#define EL_DIVIDE_BITS(bits)                                                                       \
    ".irp bit, " bits "\n"                                                                         \
    "lsrs r3, r0, #\\bit\n cmp r3, r1\n blo 1f\n lsls r3, r1, #\\bit\n subs r0, r3\n"              \
    "1: adcs r2, r2\n"                                                                             \
    ".endr\n"

/* Long division, which skips the leading bits of a small quotient. */
EL_ROUTINE(uint32_t, el_quotient, (uint32_t dividend, uint32_t divisor),
    "   movs r2, #0\n"
    "   lsrs r3, r0, #4\n cmp r3, r1\n blo 4f\n"
    "   lsrs r3, r0, #16\n cmp r3, r1\n blo 2f\n"
    EL_DIVIDE_BITS("23,22,21,20,19,18,17,16")
    "2:\n" EL_DIVIDE_BITS("15,14,13,12,11,10,9,8,7,6,5,4")
    "4:\n" EL_DIVIDE_BITS("3,2,1")
    "   cmp r0, r1\n adcs r2, r2\n movs r0, r2\n"
    "   bx lr\n")

static inline int32_t el_mul_q16(int32_t wide, int32_t narrow)
{
    return (wide >> 16) * narrow + (((wide & 0xFFFF) * narrow) >> 16);
}

#endif
