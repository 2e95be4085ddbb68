/* SPDX-License-Identifier: MIT */
/* c * tanh(v / c) in the fixed point of v, computed as v * (tanh(u) / u). */
#ifndef EL_SOFTCAP_H
#define EL_SOFTCAP_H

#include "el_step.h"

typedef struct {
    el_address table; /* EL_NOWHERE: no cap */
    int32_t limit;
    uint32_t inverse; /* (|v| * inverse) >> shift indexes the table */
    uint32_t shift;
} el_softcap;

static inline int32_t el_cap(const el_softcap *cap, const el_pass *pass, int32_t value)
{
    const uint32_t size = value < 0 ? 0u - (uint32_t)value : (uint32_t)value;
    const uint64_t index = ((uint64_t)size * cap->inverse) >> el_least(cap->shift, 63);
    if (index > 65535u) {
        return value < 0 ? -cap->limit : cap->limit;
    }
    const int16_t *table = (const int16_t *)el_constant(pass, cap->table);
    return (int32_t)(((int64_t)value * el_lookup(table, (uint32_t)index)) >> 15);
}

#endif
