/* SPDX-License-Identifier: MIT */
/* A tile of int4 or int5 weights times prepared tokens, for cores without a dot product.
 *
 * SMLAL does eight products a cycle on a Cortex-A72, where a 16-bit MLA does four. Its lanes are
 * [2 rows][4 columns]: with more rows a token takes more loads, and with fewer, more additions.
 *
 * A group is [4 pairs of rows][2 eights of rows][2 steps] vectors. A vector is [2][2 rows][4],
 * with the step's eight columns in its low nibbles, and those 16 further on in its high ones.
 */
#ifndef EL_NIBBLE_TILE_H
#define EL_NIBBLE_TILE_H

#include "el_ordered.h"
#include "el_unpack.h"

#define EL_NIBBLE_BATCH(bits) 3u
#define EL_UNITS 3u /* of eight rows times a token, each in six registers */

typedef struct {
    int8x16_t eights[4];        /* the values, with every four twice */
    int16x8_t bias, multiplier; /* the same in every lane */
} el_nibble_input;

EL_INLINE void el_prepare_nibbles(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    uint32_t bits, el_nibble_input *x)
{
    for (uint32_t g = 0; g < groups; g++, values += EL_GROUP) {
        const int8x16_t halves[2] = {vld1q_s8(values), vld1q_s8(values + 16)};
        EL_UNROLL
        for (uint32_t i = 0; i < 2u; i++) {
            const int32x4_t fours = (int32x4_t)halves[i];
            x[g].eights[2u * i] = (int8x16_t)vzip1q_s32(fours, fours);
            x[g].eights[2u * i + 1u] = (int8x16_t)vzip2q_s32(fours, fours);
        }
        x[g].bias = vdupq_n_s16((int16_t)el_bias_of(halves[0], halves[1], bits));
        x[g].multiplier = vdupq_n_s16((int16_t)multipliers[g]);
    }
}

EL_INLINE const el_nibble_input *el_input_of(const el_nibble_input *x, size_t x_stride,
    size_t token)
{
    return (const el_nibble_input *)(const void *)((const uint8_t *)x + token * x_stride);
}

/* The dot products of eight rows, from their first vector. Each token has four vectors of them. */
EL_INLINE void el_dot_eight_rows(const uint8_t *rows, const el_nibble_input *x, size_t x_stride,
    uint32_t bits, uint32_t tokens, int16x8_t (*dots)[4])
{
    int8x16_t packed[4], weights[4], next = el_load_now(&x->eights[0]);
    uint8x16_t negative = vdupq_n_u8(0);
    el_load_four(rows, EL_QUARTER_BYTES, packed);
    EL_UNROLL
    for (uint32_t turn = 0; turn < 4u; turn++) { /* a step's low nibbles, and then its high ones */
        const uint32_t step = turn / 2u, is_high = turn % 2u;
        if (!is_high) {
            negative = el_negatives(rows + EL_FIFTHS + 16u * step, bits);
        }
        EL_UNROLL
        for (uint32_t pair = 0; pair < 4u; pair++) {
            weights[pair] = el_unpack((uint8x16_t)packed[pair], negative, pair, is_high, bits);
        }
        EL_FINISH(weights);
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            const int8x16_t values = next;
            const uint32_t then = turn + (token + 1u) / tokens;
            el_add_low_products(dots[token], weights, values, turn == 0u);
            if (then < 4u) { /* loads fill the wait for those sums */
                const el_nibble_input *own = el_input_of(x, x_stride, (token + 1u) % tokens);
                next = el_load_now(&own->eights[then / 2u + then % 2u * 2u]);
            }
            if (turn == 1u && token == 0u) {
                el_load_four(rows + 16u, EL_QUARTER_BYTES, packed);
            }
            el_add_high_products(dots[token], weights, values);
        }
    }
}

/* `eights` of rows from `row`, times `tokens`. They are constants, and one of them is 1. */
EL_INLINE void el_nibble_pass(const el_batch *batch, size_t row, uint32_t bits, uint32_t eights,
    uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride;
    const uint32_t units = eights * tokens;
    const el_nibble_input *x = (const el_nibble_input *)el_for_token(p, p->prepared, batch->token);
    const uint8_t *rows = batch->tile + 4u * row;
    const int8_t *sub_scales = (const int8_t *)batch->tile + EL_SUB_SCALES(bits) + row;
    el_ints low[EL_UNITS] = {{0}, {0}, {0}}, high[EL_UNITS] = {{0}, {0}, {0}};
    for (uint32_t g = p->groups; g; g--, x++) {
        int16x8_t dots[EL_UNITS][4], scales[EL_UNITS];
        EL_UNROLL
        for (uint32_t eight = 0; eight < eights; eight++) {
            el_dot_eight_rows(rows + 32u * eight, x, x_stride, bits, tokens, dots + eight);
        }
        EL_UNROLL
        for (uint32_t i = 0; i < units; i++) { /* a lane then has 16 columns, which fit 16 bits */
            dots[i][0] = vpaddq_s16(dots[i][0], dots[i][1]);
            dots[i][1] = vpaddq_s16(dots[i][2], dots[i][3]);
            scales[i] = el_vload_bytes(sub_scales + i % eights * 8u) *
                        el_input_of(x, x_stride, i / eights)->multiplier;
        }
        EL_UNROLL
        for (uint32_t i = 0; i < units; i++) {
            if (bits == 4u) { /* with the bias, so do all 32 */
                const int16x8_t dot = vaddq_s16(vpaddq_s16(dots[i][0], dots[i][1]),
                    el_input_of(x, x_stride, i / eights)->bias);
                low[i] = vmlal_s16(low[i], vget_low_s16(dot), vget_low_s16(scales[i]));
                high[i] = vmlal_high_s16(high[i], dot, scales[i]);
                continue;
            }
            const int16x8_t even = vuzp1q_s16(dots[i][0], dots[i][1]);
            const int16x8_t odd = vuzp2q_s16(dots[i][0], dots[i][1]);
            low[i] = vmlal_s16(low[i], vget_low_s16(even), vget_low_s16(scales[i]));
            high[i] = vmlal_high_s16(high[i], even, scales[i]);
            low[i] = vmlal_s16(low[i], vget_low_s16(odd), vget_low_s16(scales[i]));
            high[i] = vmlal_high_s16(high[i], odd, scales[i]);
        }
        rows += EL_GROUP_BYTES(bits);
        sub_scales += EL_GROUP_BYTES(bits);
    }
    EL_UNROLL
    for (uint32_t i = 0; i < units; i++) {
        int32_t *sums = batch->out + i / eights * p->out_stride + row + i % eights * 8u;
        vst1q_s32(sums, low[i]);
        vst1q_s32(sums + 4, high[i]);
    }
}

EL_INLINE void el_nibble_tile(const el_batch *batch, uint32_t bits, uint32_t tokens)
{
    const uint32_t eights = tokens == 1u ? 2u : 1u;
    EL_KEEP_LOOP
    for (size_t row = 0; row < EL_TILE_ROWS; row += 8u * eights) {
        el_nibble_pass(batch, row, bits, eights, tokens);
    }
}

#endif
