/* SPDX-License-Identifier: MIT */
/* el_pairs.h's matmul. A pair's two terms have a lane each, and meet at the end. */
#ifndef EL_LINES_H
#define EL_LINES_H

#include "el_line_size.h"

EL_INLINE void el_sum_lines_of(int is_int16, const uint8_t *line, size_t n_lines,
    const int16_t *factors, el_ints *out)
{
    el_ints low[EL_LINE_VECTORS], high[EL_LINE_VECTORS];
    EL_UNROLL
    for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
        low[part] = high[part] = el_vall(0);
    }
    for (const int16_t *end = factors + 2u * n_lines; factors != end; factors += 2) {
        const int16x8_t pair = (int16x8_t)vdupq_n_s32(el_pair_at(factors));
        EL_UNROLL
        for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
            const int8x16_t bytes =
                vld1q_s8((const int8_t *)line + 16u * (is_int16 ? part : part / 2u));
            const int16x8_t entries = is_int16 ? (int16x8_t)bytes
                                      : part % 2u ? vmovl_high_s8(bytes)
                                                  : vmovl_s8(vget_low_s8(bytes));
            low[part] = vmlal_s16(low[part], vget_low_s16(entries), vget_low_s16(pair));
            high[part] = vmlal_high_s16(high[part], entries, pair);
        }
        line += EL_LINE_ENTRIES * (is_int16 ? 2u : 1u);
    }
    EL_UNROLL
    for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
        out[part] = vpaddq_s32(low[part], high[part]);
    }
}

#endif
