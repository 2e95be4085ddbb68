/* SPDX-License-Identifier: MIT */
#ifndef EL_ACCUMULATE_H
#define EL_ACCUMULATE_H

#include "el_pairs.h"
#include "el_softmax.h"

static inline void el_accumulate_values(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *weights, el_merge merge, int32_t *sums)
{
    const uint32_t n_lines = (end + 1u) / 2u - first / 2u;
    for (uint32_t i = 0, line = first / 2u; i < merge.count; line += EL_KEY_BLOCK / 2u) {
        el_ints mixed[EL_LINE_VECTORS];
        el_sum_lines(cache, block, line, n_lines, weights + (first & ~1u), mixed);
        EL_UNROLL
        for (uint32_t part = 0; part < EL_LINE_VECTORS; part++, i += EL_LANES) {
            if (i >= merge.count) {
                return;
            }
            const el_ints kept = el_vload(sums + i, merge.count - i) >> merge.keep;
            el_vstore(sums + i, merge.count - i, kept + (mixed[part] >> merge.drop));
        }
    }
}

static inline void el_divide_sums(int32_t *sums, uint32_t count, int32_t reciprocal)
{
    for (uint32_t i = 0; i < count; i += EL_LANES) {
        const el_ints sum = el_vload(sums + i, count - i);
        el_vstore(sums + i, count - i, el_vmul_q16(sum, el_vall(reciprocal)));
    }
}

#endif
