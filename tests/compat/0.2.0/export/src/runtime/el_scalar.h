/* SPDX-License-Identifier: MIT */
/* The scalar operations that some cores have an instruction for. */
#ifndef EL_SCALAR_H
#define EL_SCALAR_H

#include <stdint.h>

static inline int32_t el_bit_length(uint32_t value)
{
#if defined(__CUDA_ARCH__)
    return 32 - __clz((int)value);
#elif defined(__GNUC__)
    return value ? 32 - __builtin_clz(value) : 0;
#else
    int32_t bits = 0;
    for (; value; value >>= 1) {
        bits++;
    }
    return bits;
#endif
}

/* Any shift amount, held to what a 32-bit shift allows. */
static inline int32_t el_amount(int32_t amount)
{
    return amount < 0 ? 0 : amount > 31 ? 31 : amount;
}

/* It is below 2^24. */
static inline uint32_t el_quotient(uint32_t dividend, uint32_t divisor)
{
    return dividend / divisor;
}

/* (wide * narrow) >> 16, where `narrow` fits a signed 16-bit value. */
static inline int32_t el_mul_q16(int32_t wide, int32_t narrow)
{
    return (int32_t)(((int64_t)wide * narrow) >> 16);
}

#endif
