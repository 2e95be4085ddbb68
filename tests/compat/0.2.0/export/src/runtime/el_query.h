/* SPDX-License-Identifier: MIT */
/* A query head in 16 bits, and its scores against a block of keys that are stored slot by slot. */
#ifndef EL_QUERY_H
#define EL_QUERY_H

#include "el_cache.h"

/* query = (((x << up) >> 15) * scale) >> drop, rounded. `scale` has 15 bits. The kernel may store
 * it in any order, within cache->dim values rounded up to 32, and 8 more. `query` is on 16 bytes. */
static inline void el_narrow_query(const el_cache *cache, const int32_t *x, int32_t up,
    int32_t scale, int32_t drop, int16_t *query)
{
    const uint32_t dim = cache->dim;
    for (uint32_t i = 0; i < dim; i++) {
        query[i] = (int16_t)(((el_shift_up(x[i], up) >> 15) * scale + (1 << (drop - 1))) >> drop);
    }
}

/* For slots `first` to `end`, with the slot's scale e << 8 | m:
 *   scores[slot] = ((query . key) * m) >> el_amount(shift - e)
 * which fits 32 bits. The other scores of the 32 may be overwritten. */
static inline void el_score_keys(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *query, int32_t shift, int32_t *scores)
{
    const uint32_t dim = cache->dim;
    const void *entries = block + EL_BLOCK_SCALES;
    for (uint32_t slot = first; slot < end; slot++) {
        const int32_t scale = el_block_scales(block)[slot];
        int32_t dot = 0;
        if (el_is_int16(cache)) {
            const int16_t *key = (const int16_t *)entries + slot * dim;
            for (uint32_t i = 0; i < dim; i++) {
                dot += query[i] * key[i];
            }
        } else {
            const int8_t *key = (const int8_t *)entries + slot * dim;
            for (uint32_t i = 0; i < dim; i++) {
                dot += query[i] * key[i];
            }
        }
        scores[slot] = (dot * (scale & 255)) >> el_amount(shift - (scale >> 8));
    }
}

#endif
