/* SPDX-License-Identifier: MIT */
#ifndef EL_QUERY_H
#define EL_QUERY_H

#include "el_pairs.h"

/* The query is in order, and padded with zeros, which cancel the padding of the keys. */
static inline void el_narrow_query(const el_cache *cache, const int32_t *x, int32_t up,
    int32_t scale, int32_t drop, int16_t *query)
{
    const uint32_t dim = el_dim(cache);
    uint32_t i = 0;
    for (; i < dim; i += EL_LANES) {
        const el_ints high = el_vshift_up(el_vload(x + i, dim - i), up) >> 15;
        const el_ints scaled = el_vmul_short(high, el_vall(scale));
        el_vstore_shorts(query + i, (scaled + (1 << (drop - 1))) >> drop);
    }
    for (; i % EL_LINE_SUMS; i += EL_LANES) {
        el_vstore_shorts(query + i, el_vall(0));
    }
}

/* A latent cache serves as keys too, but has the layout of values, so these sums do cross lanes.
 * Gives the dot products of the two slots that share line `line`. */
static inline void el_dot_with_values(const el_cache *cache, const uint8_t *block, size_t line,
    const int16_t *query, int32_t *dots)
{
    el_words even = {0}, odd = {0};
    for (uint32_t i = 0; i < el_dim(cache); line += EL_KEY_BLOCK / 2u) {
        const void *entries = el_line(cache, block, line);
        EL_UNROLL
        for (uint32_t at = 0; at < EL_LINE_SUMS; at += EL_LANES, i += EL_LANES) {
            const el_ints factors = el_vload_shorts(query + i);
            const el_ints both = el_is_int16(cache)
                                     ? el_vload((const int32_t *)entries + at, EL_LANES)
                                     : (el_ints)el_vload_bytes((const int8_t *)entries + 2u * at);
            even += (el_words)el_vmul_short(factors, el_vshift_up(both, 16) >> 16);
            odd += (el_words)el_vmul_short(factors, both >> 16);
        }
    }
    dots[0] = el_vtotal((el_ints)even);
    dots[1] = el_vtotal((el_ints)odd);
}

/* From vector `part` of a block's dot products. */
EL_INLINE el_ints el_vscores(el_ints dots, const uint8_t *block, uint32_t part, int32_t shift)
{
    const el_ints scale = el_vscales(el_block_scales(block), part);
    const el_ints product = (el_ints)((el_words)dots * (el_words)(scale & 255));
    return product >> el_vamount(shift - (scale >> 8));
}

static inline void el_score_keys(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *query, int32_t shift, int32_t *scores)
{
    el_ints dots[EL_LINE_VECTORS];
    if (EL_USES(SHARED_CACHE) && cache->lane_slots == 2u) {
        __builtin_memset(scores, 0, sizeof dots);
        for (uint32_t line = first / 2u; 2u * line < end; line++) {
            el_dot_with_values(cache, block, line, query, scores + 2u * line);
        }
        __builtin_memcpy(dots, scores, sizeof dots);
    } else {
        el_sum_lines(cache, block, 0, (el_dim(cache) + 1u) / 2u, query, dots);
    }
    EL_UNROLL
    for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
        el_vstore(scores + part * EL_LANES, EL_LANES, el_vscores(dots[part], block, part, shift));
    }
}

#endif
