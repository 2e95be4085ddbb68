/* SPDX-License-Identifier: MIT */
/* Rounds one head of one token into a cache block, for any lanes. */
#ifndef EL_WRITE_SLOT_H
#define EL_WRITE_SLOT_H

#include "el_cache.h"

/* An int16 entry is x >> divisor.drop, and an int8 entry is el_divide(x, divisor). */
static inline void el_write_slot(const el_cache *cache, const int32_t *x, el_divisor divisor,
    uint8_t *block, uint32_t slot)
{
    const uint32_t dim = cache->dim, lane = cache->lane_dims, pitch = cache->lane_slots;
    const uint32_t start = el_slot_start(cache, slot);
    void *entries = block + EL_BLOCK_SCALES;
    for (uint32_t first = 0; first < dim; first += lane) {
        const uint32_t end = el_least(first + lane, dim);
        for (uint32_t i = first, at = first * EL_KEY_BLOCK + start; i < end; i++, at += pitch) {
            if (el_is_int16(cache)) {
                ((int16_t *)entries)[at] = (int16_t)(x[i] >> divisor.drop);
            } else {
                ((int8_t *)entries)[at] = el_flip(el_divide(x[i], divisor), at);
            }
        }
    }
}

#endif
