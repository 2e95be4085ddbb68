/* SPDX-License-Identifier: MIT */
/* el_pairs.h's matmul. A pair's two terms have a lane each, and meet at the end. */
#ifndef EL_LINES_H
#define EL_LINES_H

#include "el_line_size.h"

/* `parts` vectors of each line's sums from `first`, for `heads`. Both are constants. */
EL_INLINE void el_sum_parts(int is_int16, uint32_t heads, uint32_t first, uint32_t parts,
    el_lines lines, el_ints *out)
{
    const size_t part_bytes = is_int16 ? 16u : 8u, line_bytes = EL_LINE_VECTORS * part_bytes;
    el_ints low[EL_MOST_HEADS * 4u], high[EL_MOST_HEADS * 4u];
    EL_UNROLL
    for (uint32_t i = 0; i < heads * parts; i++) {
        low[i] = high[i] = el_vall(0);
    }
    for (size_t left = lines.count; left; left--, lines.factors += 2) {
        const int8_t *line = (const int8_t *)lines.first + first * part_bytes;
        int16x8_t pairs[EL_MOST_HEADS];
        if (first == 0u) {
            el_prefetch(lines.later, line_bytes);
        }
        EL_UNROLL
        for (uint32_t head = 0; head < heads; head++) {
            pairs[head] = (int16x8_t)el_vall(el_pair_at(lines.factors + head * lines.head_stride));
        }
        EL_UNROLL
        for (uint32_t part = 0; part < parts; part++) {
            const int8x16_t bytes = vld1q_s8(line + 16u * (is_int16 ? part : part / 2u));
            const int16x8_t entries = is_int16 ? (int16x8_t)bytes
                                      : part % 2u ? vmovl_high_s8(bytes)
                                                  : vmovl_s8(vget_low_s8(bytes));
            EL_UNROLL
            for (uint32_t head = 0; head < heads; head++) {
                const uint32_t i = head * parts + part;
                low[i] = vmlal_s16(low[i], vget_low_s16(entries), vget_low_s16(pairs[head]));
                high[i] = vmlal_high_s16(high[i], entries, pairs[head]);
            }
        }
        lines.first += line_bytes;
        lines.later += line_bytes;
    }
    EL_UNROLL
    for (uint32_t i = 0; i < heads * parts; i++) {
        out[i / parts * EL_LINE_VECTORS + first + i % parts] = vpaddq_s32(low[i], high[i]);
    }
}

EL_INLINE void el_sum_lines_of(int is_int16, uint32_t heads, el_lines lines, el_ints *out)
{
    const uint32_t parts = heads == 1u ? EL_LINE_VECTORS : 4u; /* as the registers allow */
    EL_UNROLL
    for (uint32_t first = 0; first < EL_LINE_VECTORS; first += parts) {
        el_sum_parts(is_int16, heads, first, parts, lines, out);
    }
}

#endif
