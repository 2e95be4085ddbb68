/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times a batch of tokens.
 * A group is [4 quads of rows][8][4 rows][4 columns]. */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_sdot.h"
#include "el_tile.h"

#define EL_INT8_BATCH 3u /* whose values and sums stay in registers */

EL_WITH_DOTS EL_INLINE void el_int8_tile(const el_batch *batch, uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride;
    const int8_t *tile = (const int8_t *)batch->tile;
    const int8_t *values = (const int8_t *)el_for_token(p, p->values, batch->token);
    const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, batch->token);
    el_ints sums[EL_INT8_BATCH * EL_QUADS];
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_QUADS; i++) {
        sums[i] = el_vall(0);
    }
    for (uint32_t g = p->groups; g; g--, values += EL_GROUP, multipliers++) {
        int8x16_t x[EL_INT8_BATCH][2];
        el_ints scales[EL_INT8_BATCH], dots[EL_INT8_BATCH];
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            x[token][0] = vld1q_s8(values + token * x_stride);
            x[token][1] = vld1q_s8(values + token * x_stride + 16);
            scales[token] = el_vall(multipliers[token * (x_stride / 4u)]);
        }
        EL_UNROLL
        for (uint32_t half = 0; half < 2u * EL_QUADS; half++, tile += 64) {
            const int8x16_t weights[4] = {
                vld1q_s8(tile), vld1q_s8(tile + 16), vld1q_s8(tile + 32), vld1q_s8(tile + 48)};
            EL_UNROLL
            for (uint32_t token = 0; token < tokens; token++) {
                el_ints *sum = &sums[token * EL_QUADS + half / 2u];
                dots[token] =
                    el_dot_16(half % 2u ? dots[token] : el_vall(0), weights, x[token][half % 2u]);
                *sum = half % 2u ? vmlaq_s32(*sum, dots[token], scales[token]) : *sum;
                /* Without this, compilers load the whole group first, and spill it. */
                __asm__ volatile("" : "+w"(*sum) : : "memory");
            }
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_QUADS; i++) {
        vst1q_s32(batch->out + i / EL_QUADS * p->out_stride + i % EL_QUADS * 4u, sums[i]);
    }
}

#endif
