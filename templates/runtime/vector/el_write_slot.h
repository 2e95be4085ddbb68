/* SPDX-License-Identifier: MIT */
/* Rounds one head of one token into a cache block that has a layout of el_pairs.h. */
#ifndef EL_WRITE_SLOT_H
#define EL_WRITE_SLOT_H

#include "el_pairs.h"
#include "el_round.h"

static inline void el_write_slot(const el_cache *cache, const int32_t *x, el_divisor divisor,
    uint8_t *block, uint32_t slot)
{
    const uint32_t dim = el_dim(cache), is_keys = cache->lane_slots == 1u;
    /* From a dimension to the next, and to the one after that. */
    const size_t next = is_keys ? 1u : 2u, after = is_keys ? EL_LINE_ENTRIES : 4u;
    void *entries = block + EL_BLOCK_SCALES;
    for (uint32_t first = 0; first < dim; first += EL_GROUP) {
        const uint32_t count = el_least(dim - first, EL_GROUP);
        size_t at = first * EL_KEY_BLOCK + el_slot_start(cache, slot);
        if (el_is_int16(cache)) {
            for (uint32_t i = 0; i < count; i++) {
                ((int16_t *)entries)[at + i / 2u * after + i % 2u * next] =
                    (int16_t)(x[first + i] >> divisor.drop);
            }
        } else {
            int8_t rounded[EL_GROUP];
            el_round_group(x + first, count, divisor, rounded);
            for (uint32_t i = 0; i < count; i += 2u, at += after) {
                ((int8_t *)entries)[at] = rounded[i];
                ((int8_t *)entries)[at + next] = rounded[i + 1u];
            }
        }
    }
}

#endif
