/* SPDX-License-Identifier: MIT */
/* el_pairs.h's matmul, at the width that el_rows.h gives. */
#ifndef EL_LINES_H
#define EL_LINES_H

#include "el_dots.h"
#include "el_line_size.h"

#define EL_LINE_PARTS (EL_LINE_SUMS / EL_ROW_LANES)

/* `parts` vectors of each line from `first`, for `heads`. Both are constants. */
EL_INLINE void el_sum_parts(int is_int16, uint32_t heads, uint32_t first, uint32_t parts,
    el_lines lines, el_ints *out)
{
    const size_t part_bytes = sizeof(el_rows) / (is_int16 ? 1u : 2u);
    const size_t line_bytes = EL_LINE_PARTS * part_bytes;
    const el_rows zero = {0};
    el_rows sums[EL_MOST_HEADS * EL_LINE_PARTS];
    EL_UNROLL
    for (uint32_t i = 0; i < heads * parts; i++) {
        sums[i] = zero;
    }
    for (size_t left = lines.count; left; left--, lines.factors += 2) {
        el_rows entries[EL_LINE_PARTS];
        if (first == 0u) {
            el_prefetch(lines.later, line_bytes);
        }
        EL_UNROLL
        for (uint32_t part = 0; part < parts; part++) {
            const uint8_t *at = lines.first + (first + part) * part_bytes;
            entries[part] = is_int16 ? el_rows_load(at) : el_rows_widened(at);
        }
        EL_UNROLL
        for (uint32_t head = 0; head < heads; head++) {
            const el_rows pair = el_rows_all(lines.factors + head * lines.head_stride);
            EL_UNROLL
            for (uint32_t i = head * parts; i < (head + 1u) * parts; i++) {
                sums[i] = el_rows_mac16(sums[i], entries[i - head * parts], pair);
            }
        }
        lines.first += line_bytes;
        lines.later += line_bytes;
    }
    EL_UNROLL
    for (uint32_t i = 0; i < heads * parts; i++) {
        const uint32_t part = i / parts * EL_LINE_PARTS + first + i % parts;
        el_rows_store(out + part * EL_VECTORS_OF(EL_ROW_LANES), sums[i]);
    }
}

EL_INLINE void el_sum_lines_of(int is_int16, uint32_t heads, el_lines lines, el_ints *out)
{
    const uint32_t parts = heads < 3u ? EL_LINE_PARTS : 2u; /* as the registers allow */
    EL_UNROLL
    for (uint32_t first = 0; first < EL_LINE_PARTS; first += parts) {
        el_sum_parts(is_int16, heads, first, parts, lines, out);
    }
}

#endif
