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

EL_INLINE const uint8_t *el_line(const el_cache *cache, const uint8_t *block, size_t line)
{
    return block + EL_BLOCK_SCALES + line * EL_LINE_ENTRIES * (el_is_int16(cache) ? 2u : 1u);
}

/* out[i] = the sum over n and k of entries[line + n][i][k] * factors[n][k], modulo 2^32 */
EL_INLINE void el_sum_lines(const el_cache *cache, const uint8_t *block, size_t line,
    size_t n_lines, const int16_t *factors, el_ints *out)
{
    if (el_is_int16(cache)) {
        el_sum_lines_of(1, el_line(cache, block, line), n_lines, factors, out);
    } else {
        el_sum_lines_of(0, el_line(cache, block, line), n_lines, factors, out);
    }
}

/* Vector `part` of a block's 32 scales. */
EL_INLINE el_ints el_vscales(const uint16_t *scales, uint32_t part)
{
    return el_vload_shorts((const int16_t *)scales + part * EL_LANES) & 0xFFFF;
}

#endif
