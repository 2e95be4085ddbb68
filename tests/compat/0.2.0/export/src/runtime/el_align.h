/* SPDX-License-Identifier: MIT */
/* Brings rows onto one exponent. */
#ifndef EL_ALIGN_H
#define EL_ALIGN_H

#include "el_absmax.h"

typedef struct {
    int32_t up;  /* the left shift that makes the mantissas fill 30 bits */
    int32_t top; /* the values lie within 2^top */
} el_extent;

static inline el_extent el_extent_of(const int32_t *x, uint32_t count, int32_t exponent)
{
    const int32_t bits = el_magnitude(x, count);
    const el_extent extent = {30 - bits, bits ? el_max(exponent + bits, EL_NO_EXPONENT)
                                              : EL_NO_EXPONENT};
    return extent;
}

/* The right shift, after `up`, onto the exponent top - 30. */
static inline int32_t el_down_to(el_extent extent, int32_t top)
{
    return el_amount(top - extent.top);
}

static inline el_extent el_extent_of_one(int32_t value, int32_t exponent)
{
    const int32_t bits = el_bit_length((uint32_t)(value ^ (value >> 31)));
    const el_extent extent = {30 - bits, bits ? el_max(exponent + bits, EL_NO_EXPONENT)
                                              : EL_NO_EXPONENT};
    return extent;
}

/* One value of a run, on the exponent top - 30. */
static inline int32_t el_aligned(int32_t value, el_extent extent, int32_t top)
{
    return el_shift_up(value, extent.up) >> el_down_to(extent, top);
}

#endif
