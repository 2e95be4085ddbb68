/* SPDX-License-Identifier: MIT */
#ifndef EL_LARGEST_H
#define EL_LARGEST_H

#include "el_math.h"

/* The largest of at least one value. */
static inline int32_t el_largest(const int32_t *x, uint32_t count)
{
    int32_t largest = INT32_MIN;
    for (uint32_t i = 0; i < count; i++) {
        largest = el_max(largest, x[i]);
    }
    return largest;
}

#endif
