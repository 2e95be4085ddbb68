/* SPDX-License-Identifier: MIT */
/* el_pairs.h's matmul, at the width that el_rows.h gives. */
#ifndef EL_LINES_H
#define EL_LINES_H

#include "el_dots.h"
#include "el_line_size.h"

#define EL_LINE_PARTS (EL_LINE_SUMS / EL_ROW_LANES)

EL_INLINE void el_sum_lines_of(int is_int16, const uint8_t *line, size_t n_lines,
    const int16_t *factors, el_ints *out)
{
    const size_t part_bytes = sizeof(el_rows) / (is_int16 ? 1u : 2u);
    const el_rows zero = {0};
    el_rows sums[EL_LINE_PARTS];
    EL_UNROLL
    for (uint32_t part = 0; part < EL_LINE_PARTS; part++) {
        sums[part] = zero;
    }
    for (const int16_t *end = factors + 2u * n_lines; factors != end; factors += 2) {
        const el_rows pair = zero + el_pair_at(factors);
        EL_UNROLL
        for (uint32_t part = 0; part < EL_LINE_PARTS; part++, line += part_bytes) {
            const el_rows entries = is_int16 ? el_rows_load(line) : el_rows_widened(line);
            sums[part] = el_rows_mac16(sums[part], entries, pair);
        }
    }
    EL_UNROLL
    for (uint32_t part = 0; part < EL_LINE_PARTS; part++) {
        const el_rows sum = sums[part];
        __builtin_memcpy(out + part * EL_VECTORS_OF(EL_ROW_LANES), &sum, sizeof sum);
    }
}

#endif
