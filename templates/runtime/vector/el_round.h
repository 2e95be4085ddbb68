/* SPDX-License-Identifier: MIT */
#ifndef EL_ROUND_H
#define EL_ROUND_H

#include "el_vector.h"

static inline void el_round_group(const int32_t *x, uint32_t count, el_divisor divisor, int8_t *out)
{
    int32_t padded[EL_GROUP];
    el_ints rounded[EL_VECTORS_OF(EL_GROUP)];
    if (__builtin_expect(count < EL_GROUP, 0)) {
        for (uint32_t i = 0; i < EL_GROUP; i++) {
            padded[i] = i < count ? x[i] : 0;
        }
        x = padded;
    }
    EL_UNROLL
    for (uint32_t i = 0; i < EL_VECTORS_OF(EL_GROUP); i++) {
        const el_ints value = el_vload(x + i * EL_LANES, EL_LANES) >> divisor.drop;
        rounded[i] = (value * divisor.reciprocal + (1 << 21)) >> 22;
    }
    el_vstore_group(out, rounded);
}

#endif
