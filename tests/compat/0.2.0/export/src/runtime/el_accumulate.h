/* SPDX-License-Identifier: MIT */
/* The weighted sum of a block of values that are stored slot by slot. */
#ifndef EL_ACCUMULATE_H
#define EL_ACCUMULATE_H

#include "el_softmax.h"

/* Merges the sum over slots of weights[slot] * value[slot] into `sums`. It fits 32 bits. Weights
 * are an el_block_weights, and are zero outside `first` to `end`. */
static inline void el_accumulate_values(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *weights, el_merge merge, int32_t *sums)
{
    const uint32_t pitch = cache->lane_dims;
    const void *entries = block + EL_BLOCK_SCALES;
    for (uint32_t i = 0; i < merge.count; i++) {
        int32_t sum = 0;
        for (uint32_t slot = first; slot < end; slot++) {
            const uint32_t at = slot * pitch + i;
            sum += weights[slot] * (el_is_int16(cache) ? ((const int16_t *)entries)[at]
                                                       : ((const int8_t *)entries)[at]);
        }
        sums[i] = (sums[i] >> merge.keep) + (sum >> merge.drop);
    }
}

/* sums = el_mul_q16(sums, reciprocal), where the reciprocal has 15 bits. */
static inline void el_divide_sums(int32_t *sums, uint32_t count, int32_t reciprocal)
{
    for (uint32_t i = 0; i < count; i++) {
        sums[i] = el_mul_q16(sums[i], reciprocal);
    }
}

#endif
