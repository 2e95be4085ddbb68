/* SPDX-License-Identifier: MIT */
#ifndef EL_SHIFT_H
#define EL_SHIFT_H

#include "el_vector.h"

static inline void el_shift(const int32_t *x, uint32_t count, int32_t up, int32_t down,
    int32_t *out)
{
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        el_vstore(out + i, count - i, el_vshift_up(el_vload(x + i, count - i), up) >> down);
    }
}

#endif
