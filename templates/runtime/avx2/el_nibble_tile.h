/* SPDX-License-Identifier: MIT */
/* A tile of int4 or int5 weights times prepared tokens, at the width that el_rows.h gives.
 *
 * A group is [4 quarters][16 rows][4 bytes], and byte i of a row holds columns i and i + 16. The
 * weights stay unsigned, as they are stored, so each dot product starts from a prepared bias.
 */
#ifndef EL_NIBBLE_TILE_H
#define EL_NIBBLE_TILE_H

#include "el_dots.h"
#include "el_fetch.h"

#define EL_TILE_PARTS (EL_TILE_ROWS / EL_ROW_LANES)

typedef struct {
    int32_t fours[8]; /* the values */
    int32_t bias, multiplier;
} el_nibble_input;

EL_INLINE void el_prepare_nibbles(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    uint32_t bits, el_nibble_input *x)
{
    for (uint32_t g = 0; g < groups; g++) {
        el_ints v;
        __builtin_memcpy(&v, values + g * EL_GROUP, sizeof v);
        el_vstore(x[g].fours, EL_LANES, v);
        x[g].bias = el_bias_of(v, 1 << (bits - 1u));
        x[g].multiplier = el_multiplier_lane(multipliers[g]);
    }
}

/* Adds the products of a quarter's low or high nibbles and their four values. */
EL_INLINE void el_add_four(const uint8_t *group, const uint8_t *x, size_t x_stride,
    uint32_t quarter, uint32_t is_high, uint32_t bits, uint32_t tokens,
    el_rows (*dots)[EL_TILE_PARTS])
{
    el_row_words weights[EL_TILE_PARTS];
    __asm__ volatile("" : "+r"(group)); /* loading again is cheaper than a spill */
    EL_UNROLL
    for (uint32_t part = 0; part < EL_TILE_PARTS; part++, group += sizeof(el_rows)) {
        const el_row_words packed = (el_row_words)el_rows_load(group + quarter * EL_QUARTER_BYTES);
        weights[part] = (is_high ? packed >> 4 : packed) & 0x0F0F0F0Fu;
        if (bits == 5u) {
            const el_row_words fifths = (el_row_words)el_rows_load(group + EL_FIFTHS);
            weights[part] |= (is_high ? fifths >> quarter : fifths << (4u - quarter)) & 0x10101010u;
        }
    }
    EL_UNROLL
    for (uint32_t token = 0; token < tokens; token++) {
        const el_rows values = el_rows_all(x + token * x_stride + 4u * quarter + 16u * is_high);
        EL_UNROLL
        for (uint32_t part = 0; part < EL_TILE_PARTS; part++) {
            dots[token][part] = el_rows_mac8(dots[token][part], (el_rows)weights[part], values);
        }
    }
}

/* The dot products fill the registers. The sums are needed once a group, and may be in memory. */
EL_INLINE void el_nibble_tile(const el_batch *batch, uint32_t bits, uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride, out_stride = p->out_stride;
    const uint8_t *group = batch->tile;
    const uint8_t *x = (const uint8_t *)el_for_token(p, p->prepared, batch->token);
    const el_rows zero = {0};
    el_fetcher fetcher = el_fetcher_for(batch, bits);
    el_rows sums[EL_MOST_TOKENS * EL_TILE_PARTS];
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_TILE_PARTS; i++) {
        sums[i] = zero;
    }
    for (uint32_t g = p->groups; g; g--) {
        el_rows dots[EL_MOST_TOKENS][EL_TILE_PARTS], sub_scales[EL_TILE_PARTS];
        if (tokens * EL_TILE_PARTS > EL_ROW_LANES / 2u) {
            __asm__ volatile("" : : "r"(sums) : "memory"); /* clang would move them in and out */
        }
        el_fetch(&fetcher, bits);
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            dots[token][0] = el_rows_all(x + token * x_stride + offsetof(el_nibble_input, bias));
            dots[token][EL_TILE_PARTS - 1u] = dots[token][0];
        }
        EL_UNROLL
        for (uint32_t i = 0; i < 8u; i++) {
            el_add_four(group, x, x_stride, i / 2u, i % 2u, bits, tokens, dots);
        }
        EL_UNROLL
        for (uint32_t part = 0; part < EL_TILE_PARTS; part++) {
            sub_scales[part] =
                el_sub_scale_lanes(group + EL_SUB_SCALES(bits) + part * EL_ROW_LANES);
        }
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            const el_rows multiplier =
                el_rows_all(x + token * x_stride + offsetof(el_nibble_input, multiplier));
            EL_UNROLL
            for (uint32_t part = 0; part < EL_TILE_PARTS; part++) {
                el_rows *sum = &sums[token * EL_TILE_PARTS + part];
                *sum = el_add_scaled(*sum, dots[token][part], sub_scales[part], multiplier, bits);
            }
        }
        group += EL_GROUP_BYTES(bits);
        x += sizeof(el_nibble_input);
    }
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_TILE_PARTS; i++) {
        int32_t *out = batch->out + i / EL_TILE_PARTS * out_stride;
        el_rows_store(out + i % EL_TILE_PARTS * EL_ROW_LANES, sums[i]);
    }
}

#endif
