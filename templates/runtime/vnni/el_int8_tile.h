/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times a batch of tokens. A group is [8][16 rows][4 columns].
 *
 * VPDPBUSD wants one side unsigned, so the weights gain 128. That adds the same to every row: 128
 * times the values' sum. It is found beside the products, and taken off at the end.
 * Sums wrap modulo 2^32 until then.
 */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_dots.h"
#include "el_fetch.h"

#define EL_INT8_BATCH (EL_ROW_LANES / 2u)
#define EL_INT8_PARTS (EL_TILE_ROWS / EL_ROW_LANES)

EL_INLINE void el_int8_tile(const el_batch *batch, uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride;
    const uint8_t *weights = batch->tile;
    const int8_t *values = (const int8_t *)el_for_token(p, p->values, batch->token);
    const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, batch->token);
    const el_rows zero = {0};
    el_fetcher fetcher = el_fetcher_for(batch, 8);
    el_row_words sums[EL_INT8_BATCH * EL_INT8_PARTS];
    el_rows dots[EL_INT8_BATCH * EL_INT8_PARTS];
    el_ints totals[EL_INT8_BATCH];
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_INT8_PARTS; i++) {
        sums[i] = (el_row_words)zero;
        totals[i / EL_INT8_PARTS] = el_vall(0);
    }
    for (uint32_t g = p->groups; g; g--, multipliers++, values += EL_GROUP) {
        el_fetch(&fetcher, 8);
        EL_UNROLL
        for (uint32_t four = 0; four < 8u; four++, weights += EL_QUARTER_BYTES) {
            el_rows rows[EL_INT8_PARTS];
            EL_UNROLL
            for (uint32_t part = 0; part < EL_INT8_PARTS; part++) {
                rows[part] = el_rows_load(weights + part * sizeof zero) ^ ~0x7F7F7F7F;
            }
            EL_UNROLL
            for (uint32_t token = 0; token < tokens; token++) {
                const el_rows x = el_rows_all(values + token * x_stride + 4u * four);
                EL_UNROLL
                for (uint32_t part = 0; part < EL_INT8_PARTS; part++) {
                    el_rows *dot = &dots[token * EL_INT8_PARTS + part];
                    *dot = el_rows_mac8(four ? *dot : zero, rows[part], x);
                }
            }
        }
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            const int32_t multiplier = multipliers[token * (x_stride / 4u)];
            el_ints x;
            __builtin_memcpy(&x, values + token * x_stride, sizeof x);
            totals[token] +=
                el_vpmaddwd(el_vpmaddubsw(el_vall(0x01010101), x), el_vall(multiplier * 0x10001));
            EL_UNROLL
            for (uint32_t i = token * EL_INT8_PARTS; i < (token + 1u) * EL_INT8_PARTS; i++) {
                sums[i] += (el_row_words)dots[i] * (uint32_t)multiplier;
            }
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_INT8_PARTS; i++) {
        const uint32_t excess = (uint32_t)el_vtotal(totals[i / EL_INT8_PARTS]) << 7;
        int32_t *out = batch->out + i / EL_INT8_PARTS * p->out_stride;
        el_rows_store(out + i % EL_INT8_PARTS * EL_ROW_LANES, (el_rows)(sums[i] - excess));
    }
}

#endif
