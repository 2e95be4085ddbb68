/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times one token. A group is [4 quads of rows][8][4 rows][4 columns]. */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_sdot.h"
#include "el_tile.h"

EL_DOTPROD static void el_int8_single(const int8_t *tile, uint32_t groups, const int8_t *values,
    const int32_t *multipliers, int32_t *out)
{
    el_ints sums[4] = {{0}, {0}, {0}, {0}};
    for (uint32_t g = 0; g < groups; g++, values += EL_GROUP) {
        EL_UNROLL
        for (uint32_t quad = 0; quad < 4u; quad++) {
            int8x16_t weights[8];
            EL_UNROLL
            for (uint32_t i = 0; i < 8u; i++, tile += 16) {
                weights[i] = vld1q_s8(tile);
            }
            const el_ints half = el_dot_16(el_vall(0), weights, vld1q_s8(values));
            const el_ints dot = el_dot_16(half, weights + 4, vld1q_s8(values + 16));
            sums[quad] = vmlaq_n_s32(sums[quad], dot, multipliers[g]);
        }
    }
    EL_UNROLL
    for (uint32_t quad = 0; quad < 4u; quad++) {
        vst1q_s32(out + 4u * quad, sums[quad]);
    }
}

#endif
