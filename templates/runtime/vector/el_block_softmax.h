/* SPDX-License-Identifier: MIT */
#ifndef EL_BLOCK_SOFTMAX_H
#define EL_BLOCK_SOFTMAX_H

#include "el_pairs.h"
#include "el_softmax.h"

/* All ones in the lanes of vector `part` that are slots from `first` to `end`. */
EL_INLINE el_ints el_vwithin(uint32_t part, uint32_t first, uint32_t end)
{
    const el_ints slots = el_vlane_numbers() + (int32_t)(part * EL_LANES);
    return (el_ints)((slots >= (int32_t)first) & (slots < (int32_t)end));
}

/* The values' multipliers, on the largest of their exponents. A real one is under 2^15. */
EL_INLINE el_ints el_vfactors(el_ints scales, int32_t largest, int32_t unit_bits)
{
    return ((scales & 255) << unit_bits) >> el_vamount(largest - (scales >> 8));
}

static inline el_softmax_stats el_block_softmax(const int32_t *scores, const uint16_t *scales,
    uint32_t first, uint32_t end, const int16_t *exp2, int32_t unit_bits, int16_t *weights)
{
    const uint32_t first_part = first / EL_LANES, end_part = (end + EL_LANES - 1u) / EL_LANES;
    el_ints best = el_vall(EL_MASKED), largest = {0}, total = {0};
    for (uint32_t part = first_part; part < end_part; part++) {
        const el_ints within = el_vwithin(part, first, end);
        const el_ints score = el_vload(scores + part * EL_LANES, EL_LANES);
        best = el_vmax(best, (score & within) | (EL_MASKED & ~within));
        largest = el_vmax(largest, el_vscales(scales, part) & within);
    }
    el_softmax_stats block = {el_vlargest(best), el_vlargest(largest) >> 8, 0};
    __builtin_memset(weights, 0, sizeof(el_block_weights));
    for (uint32_t part = first_part; part < end_part; part++) {
        const el_ints score = el_vload(scores + part * EL_LANES, EL_LANES);
        const el_ints scale = el_vscales(scales, part);
        const el_words below = (uint32_t)(block.best | 255) - (el_words)score;
        const el_ints drop = el_vmin((el_ints)(below >> EL_SCORE_BITS), el_vall(31));
        el_ints exp_score = (el_vpairs_at(exp2, (el_ints)below & 255) & 0xFFFF) >> drop;
        exp_score &= el_vwithin(part, first, end);
        if (EL_MAY_MASK) {
            exp_score &= (el_ints)(score != EL_MASKED);
        }
        const el_ints factor = el_vfactors(scale, block.largest, unit_bits);
        total += exp_score;
        el_vstore_shorts(weights + part * EL_LANES, (exp_score * factor + (1 << 14)) >> 15);
    }
    block.total = (uint32_t)el_vtotal(total);
    return block;
}

#endif
