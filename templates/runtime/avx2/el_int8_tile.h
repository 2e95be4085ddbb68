/* SPDX-License-Identifier: MIT */
/* A tile of int8 weights times one token. A group is [8][16 rows][4 columns].
 *
 * VPMADDUBSW wants one side unsigned, so the values give their signs to the weights. Two products
 * of at most 127 * 127 do not saturate.
 */
#ifndef EL_INT8_TILE_H
#define EL_INT8_TILE_H

#include "el_fetch.h"
#include "el_tile.h"

static inline void el_int8_single(const int8_t *tile, uint32_t groups, const int8_t *values,
    const int32_t *multipliers, int32_t *out)
{
    el_ints sums[2] = {{0}, {0}};
    for (uint32_t g = 0; g < groups; g++) {
        const el_ints multiplier = el_vall(multipliers[g] * 0x10001);
        el_fetch_ahead(tile, EL_INT8_GROUP_BYTES);
        EL_UNROLL
        for (uint32_t i = 0; i < 8u; i++, values += 4) {
            const el_ints x = el_vall(el_pair_at((const int16_t *)(const void *)values));
            const el_ints size = el_vpsignb(x, x);
            EL_UNROLL
            for (uint32_t half = 0; half < 2u; half++, tile += sizeof(el_ints)) {
                el_ints weights;
                __builtin_memcpy(&weights, tile, sizeof weights);
                const el_ints dots = el_vpmaddubsw(size, el_vpsignb(weights, x));
                sums[half] = el_vpaddd(sums[half], el_vpmaddwd(dots, multiplier));
            }
        }
    }
    el_vstore(out, EL_LANES, sums[0]);
    el_vstore(out + EL_LANES, EL_LANES, sums[1]);
}

#endif
