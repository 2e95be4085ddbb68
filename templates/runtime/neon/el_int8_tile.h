/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times a batch of tokens, for cores without a dot product.
 *
 * A group is [8][4 quads of rows][2][4 rows][2 columns]. Two products fit 16 bits, and are then
 * added in pairs to their row's lane.
 */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_ordered.h"
#include "el_tile.h"

#define EL_INT8_BATCH 2u

/* Four values, as [2][4 times][2]. */
EL_INLINE int8x16_t el_spread_four(const int8_t *values)
{
    const uint8x16_t order = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
    int8x16_t v;
    __asm__ volatile("ldr %s0, %1" : "=w"(v) : "m"(*(const int8_t(*)[4])values));
    return vqtbl1q_s8(v, order);
}

EL_INLINE void el_int8_tile(const el_batch *batch, uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride;
    const uint8_t *tile = batch->tile;
    const int8_t *values = (const int8_t *)el_for_token(p, p->values, batch->token);
    const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, batch->token);
    el_ints sums[4u * EL_INT8_BATCH], dots[4u * EL_INT8_BATCH];
    EL_UNROLL
    for (uint32_t i = 0; i < 4u * tokens; i++) {
        sums[i] = el_vall(0);
    }
    for (uint32_t g = p->groups; g; g--, multipliers++) {
        int8x16_t weights[4], next = el_spread_four(values);
        el_load_four(tile, 16, weights);
        EL_UNROLL
        for (uint32_t four = 0; four < 8u; four++, values += 4, tile += EL_QUARTER_BYTES) {
            EL_UNROLL
            for (uint32_t token = 0; token < tokens; token++) {
                const int8x16_t x = next;
                el_ints *own = dots + 4u * token;
                int16x8_t products[4];
                el_add_low_products(products, weights, x, 1);
                if (token + 1u < tokens || four < 7u) { /* loads fill the waits for products */
                    next = el_spread_four(
                        token + 1u < tokens ? values + (token + 1u) * x_stride : values + 4);
                }
                el_add_high_products(products, weights, x);
                if (token + 1u == tokens && four < 7u) {
                    el_load_four(tile + EL_QUARTER_BYTES, 16, weights);
                }
                EL_UNROLL
                for (uint32_t i = 0; i < 4u; i++) {
                    own[i] = four ? vpadalq_s16(own[i], products[i]) : vpaddlq_s16(products[i]);
                }
                EL_FINISH(own);
            }
        }
        EL_UNROLL
        for (uint32_t i = 0; i < 4u * tokens; i++) {
            sums[i] = vmlaq_n_s32(sums[i], dots[i], multipliers[i / 4u * (x_stride / 4u)]);
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < 4u * tokens; i++) {
        vst1q_s32(batch->out + i / 4u * p->out_stride + i % 4u * 4u, sums[i]);
    }
}

#endif
