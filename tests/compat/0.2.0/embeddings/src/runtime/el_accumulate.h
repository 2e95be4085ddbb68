/* SPDX-License-Identifier: MIT */
/* The weighted sum of a block of values; portable/el_accumulate.h has the sums.
 *
 * Values are in lanes of 8 dimensions, as keys are, unless el_values.h has a better layout for an
 * int8 cache that holds values alone.
 */
#ifndef EL_ACCUMULATE_H
#define EL_ACCUMULATE_H

#include "el_sums.h"
#include "el_values.h"

static inline void el_accumulate_values(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *weights, el_merge merge, int32_t *sums)
{
    const int wide = el_is_int16(cache);
    const uint8_t *values = block + EL_BLOCK_SCALES;
#ifdef EL_VALUES_ALONE
    if (!wide && !(EL_USES(SHARED_CACHE) && cache->lane_dims == EL_LANE)) {
        el_accumulate_alone(values, first, end, weights, merge, sums);
        return;
    }
#endif
    const uint32_t slot = first & ~3u, slot_bytes = wide ? 2u * EL_LANE : EL_LANE;
    values += slot * slot_bytes;
    for (uint32_t i = 0; i < merge.count; i += EL_LANE, values += EL_KEY_BLOCK * slot_bytes) {
        int32_t found[EL_LANE];
        (wide ? el_sum_values_int16 : el_sum_values_int8)(values, weights + slot, found,
            weights + ((end + 3u) & ~3u));
        el_merge_sums(found, el_least(merge.count - i, EL_LANE), merge.keep, merge.drop, sums + i);
    }
}

#endif
