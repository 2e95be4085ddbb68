/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times one token, for cores without a dot product.
 *
 * A group is [8][4 quads of rows][2][4 rows][2 columns]. Two products fit 16 bits, and are then
 * added in pairs to their row's lane.
 */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_tile.h"

static inline void el_int8_single(const int8_t *tile, uint32_t groups, const int8_t *values,
    const int32_t *multipliers, int32_t *out)
{
    el_ints sums[4] = {{0}, {0}, {0}, {0}};
    for (uint32_t g = 0; g < groups; g++) {
        el_ints dots[4] = {{0}, {0}, {0}, {0}};
        EL_UNROLL
        for (uint32_t i = 0; i < 8u; i++, values += 4) {
            int16_t pairs[2];
            __builtin_memcpy(pairs, values, sizeof pairs);
            const int8x8_t first = (int8x8_t)vdup_n_s16(pairs[0]);
            const int8x16_t second = (int8x16_t)vdupq_n_s16(pairs[1]);
            EL_UNROLL
            for (uint32_t quad = 0; quad < 4u; quad++, tile += 16) {
                const int8x16_t weights = vld1q_s8(tile);
                const int16x8_t products = vmull_s8(vget_low_s8(weights), first);
                dots[quad] = vpadalq_s16(dots[quad], vmlal_high_s8(products, weights, second));
            }
        }
        EL_UNROLL
        for (uint32_t quad = 0; quad < 4u; quad++) {
            sums[quad] = vmlaq_n_s32(sums[quad], dots[quad], multipliers[g]);
        }
    }
    EL_UNROLL
    for (uint32_t quad = 0; quad < 4u; quad++) {
        vst1q_s32(out + 4u * quad, sums[quad]);
    }
}

#endif
