/* SPDX-License-Identifier: MIT */
/* A query head in 16 bits, and its scores against a block of keys; portable/el_query.h has the
 * sums.
 *
 * Keys are in lanes of 8 dimensions, and el_keys.h scores four slots at a time against one lane.
 */
#ifndef EL_QUERY_H
#define EL_QUERY_H

#include "el_keys.h"
#include "el_shift.h"

/* The query is padded with zeros to whole lanes. Before it is an int32, -128 times its sum, which
 * takes off what EL_CACHE_FLIP added to a key. */
#define EL_QUERY_HEADER 8u

static inline void el_narrow_query(const el_cache *cache, const int32_t *x, int32_t up,
    int32_t scale, int32_t drop, int16_t *query)
{
    const uint32_t dim = el_dim(cache);
    query += EL_QUERY_HEADER;
    const int32_t sum = el_narrow(x, dim, up, scale, drop, query);
    for (uint32_t i = dim; i % EL_LANE; i++) {
        query[i] = 0;
    }
    if (EL_CACHE_FLIP) {
        ((el_word *)(void *)query)[-1] = -128 * sum;
    }
}

static inline void el_score_keys(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *query, int32_t shift, int32_t *scores)
{
    const int wide = el_is_int16(cache);
    const uint32_t slot = first & ~3u, slot_bytes = wide ? 2u * EL_LANE : EL_LANE;
    const uint8_t *keys = block + EL_BLOCK_SCALES + slot * slot_bytes;
    int32_t *const dots = scores + slot, *const dots_end = scores + ((end + 3u) & ~3u);

    query += EL_QUERY_HEADER;
    (wide ? el_dot_keys_int16 : el_dot_keys_int8)(keys, query, dots, dots_end);
    for (uint32_t i = EL_LANE; i < el_dim(cache); i += EL_LANE) {
        keys += EL_KEY_BLOCK * slot_bytes;
        (wide ? el_add_keys_int16 : el_add_keys_int8)(keys, query + i, dots, dots_end);
    }
    const int32_t excess = el_excess_shift(&shift);
    (wide ? el_scale_dots_int16 : el_scale_dots_int8)(el_block_scales(block) + slot, shift, dots,
        dots_end);
    if (excess) {
        el_shift(scores + first, end - first, 0, excess, scores + first);
    }
}

#endif
