/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times a batch of tokens. A group is [8][16 rows][4 columns].
 *
 * VPMADDUBSW wants one side unsigned, so the values give their signs to the weights. Two products
 * of at most 127 * 127 do not saturate.
 */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_fetch.h"

#define EL_INT8_BATCH 3u

EL_INLINE void el_int8_tile(const el_batch *batch, uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride;
    const uint8_t *weights = batch->tile;
    const int8_t *values = (const int8_t *)el_for_token(p, p->values, batch->token);
    const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, batch->token);
    el_fetcher fetcher = el_fetcher_for(batch, 8);
    el_ints sums[2u * EL_INT8_BATCH], scales[EL_INT8_BATCH];
    EL_UNROLL
    for (uint32_t i = 0; i < 2u * tokens; i++) {
        sums[i] = el_vall(0);
    }
    for (uint32_t g = p->groups; g; g--, multipliers++) {
        el_fetch(&fetcher, 8);
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            scales[token] = el_vall(multipliers[token * (x_stride / 4u)] * 0x10001);
        }
        EL_UNROLL
        for (uint32_t four = 0; four < 8u; four++, values += 4, weights += 2u * sizeof(el_ints)) {
            const el_ints rows[2] = {el_vload((const int32_t *)(const void *)weights, EL_LANES),
                el_vload((const int32_t *)(const void *)weights + EL_LANES, EL_LANES)};
            EL_UNROLL
            for (uint32_t token = 0; token < tokens; token++) {
                const void *own = values + token * x_stride;
                const el_ints x = el_vall(el_pair_at((const int16_t *)own)), size = el_vpabsb(x);
                EL_UNROLL
                for (uint32_t half = 0; half < 2u; half++) {
                    const el_ints dots = el_vpmaddubsw(size, el_vpsignb(rows[half], x));
                    sums[2u * token + half] += el_vpmaddwd(dots, scales[token]);
                }
            }
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < 2u * tokens; i++) {
        el_vstore(batch->out + i / 2u * p->out_stride + i % 2u * EL_LANES, EL_LANES, sums[i]);
    }
}

#endif
