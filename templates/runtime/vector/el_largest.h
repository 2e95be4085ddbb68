/* SPDX-License-Identifier: MIT */
#ifndef EL_LARGEST_H
#define EL_LARGEST_H

#include "el_vector.h"

/* The engine includes this, and is compiled without vectors. */
EL_WITH_VECTORS static inline int32_t el_largest(const int32_t *x, uint32_t count)
{
    el_ints lanes = el_vall(INT32_MIN);
    for (; count >= EL_LANES; count -= EL_LANES, x += EL_LANES) {
        lanes = el_vmax(lanes, el_vload(x, EL_LANES));
    }
    int32_t largest = el_vlargest(lanes);
    while (count) {
        largest = el_max(largest, x[--count]);
    }
    return largest;
}

#endif
