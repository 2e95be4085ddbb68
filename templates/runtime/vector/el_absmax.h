/* SPDX-License-Identifier: MIT */
#ifndef EL_ABSMAX_H
#define EL_ABSMAX_H

#include "el_vector.h"

static inline int32_t el_absmax(const int32_t *x, uint32_t count)
{
    el_ints high = {0}, low = {0};
    for (; count >= 4u * EL_LANES; count -= 4u * EL_LANES, x += 4u * EL_LANES) {
        const el_ints a = el_vload(x, EL_LANES), b = el_vload(x + EL_LANES, EL_LANES);
        const el_ints c = el_vload(x + 2u * EL_LANES, EL_LANES);
        const el_ints d = el_vload(x + 3u * EL_LANES, EL_LANES);
        high = el_vmax(high, el_vmax(el_vmax(a, b), el_vmax(c, d)));
        low = el_vmin(low, el_vmin(el_vmin(a, b), el_vmin(c, d)));
    }
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints v = el_vload(x + i, count - i);
        high = el_vmax(high, v);
        low = el_vmin(low, v);
    }
    return el_vlargest(el_vmax(high, ~low));
}

static inline int32_t el_magnitude(const int32_t *x, uint32_t count)
{
    return el_bit_length((uint32_t)el_absmax(x, count));
}

#endif
