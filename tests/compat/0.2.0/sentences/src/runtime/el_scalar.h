/* SPDX-License-Identifier: MIT */
/* The scalar operations of portable/el_scalar.h, in Thumb-2. */
#ifndef EL_SCALAR_H
#define EL_SCALAR_H

#include <stdint.h>

#include "el_thumb2.h"

static inline int32_t el_bit_length(uint32_t value)
{
    int32_t zeros;
    __asm__("clz %0, %1" : "=r"(zeros) : "r"(value));
    return 32 - zeros;
}

static inline int32_t el_amount(int32_t amount)
{
    __asm__("usat %0, #5, %1" : "=r"(amount) : "r"(amount));
    return amount;
}

static inline uint32_t el_quotient(uint32_t dividend, uint32_t divisor)
{
    return dividend / divisor;
}

static inline int32_t el_mul_q16(int32_t wide, int32_t narrow)
{
    __asm__(EL_MUL_Q16("%0", "%0", "%1") : "+&r"(wide), "+&r"(narrow));
    return wide;
}

#endif
