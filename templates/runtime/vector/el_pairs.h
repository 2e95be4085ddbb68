/* SPDX-License-Identifier: MIT */
/* The one matmul that both halves of attention need.
 *
 * Keys are stored as [dim / 2][32 slots][2], and values as [dim / 32][16][32 dims][2 slots]. Either
 * way a line of 64 entries holds a pair of terms for each of 32 sums, so no sum crosses lanes.
 */
#ifndef EL_PAIRS_H
#define EL_PAIRS_H

#include "el_cache.h"
#include "el_lines.h"

/* Apart, so that there is one loop for each number of heads, and not one for each caller too. */
EL_APART static void el_sum_lines_for(uint32_t n_heads, int is_int16, const el_lines *lines,
    el_ints *out)
{
    EL_UNROLL
    for (uint32_t heads = 1; heads <= EL_MOST_HEADS; heads++) {
        if (EL_USES(SHARED_HEADS) ? heads != n_heads : heads != 1u) {
            continue;
        }
        if (EL_USES(CACHE_INT16) && (!EL_USES(CACHE_INT8) || is_int16)) {
            el_sum_lines_of(1, heads, *lines, out);
        } else {
            el_sum_lines_of(0, heads, *lines, out);
        }
    }
}

EL_INLINE const uint8_t *el_line(const el_cache *cache, const uint8_t *block, size_t line)
{
    return block + EL_BLOCK_SCALES + line * EL_LINE_ENTRIES * (el_is_int16(cache) ? 2u : 1u);
}

/* out[i] = the sum over n and k of entries[line + n][i][k] * factors[n][k], modulo 2^32.
 * The next block is fetched meanwhile. */
EL_INLINE void el_sum_lines(const el_cache *cache, const uint8_t *block, size_t line,
    size_t n_lines, const int16_t *factors, el_ints *out)
{
    const uint8_t *first = el_line(cache, block, line);
    const el_lines lines = {first, n_lines, factors, 0, (uintptr_t)first + cache->block_bytes};
    el_sum_lines_for(1, el_is_int16(cache), &lines, out);
}

/* Vector `part` of a block's 32 scales. */
EL_INLINE el_ints el_vscales(const uint16_t *scales, uint32_t part)
{
    return el_vload_shorts((const int16_t *)scales + part * EL_LANES) & 0xFFFF;
}

#endif
