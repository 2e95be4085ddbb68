/* SPDX-License-Identifier: MIT */
#ifndef EL_ACCUMULATE_H
#define EL_ACCUMULATE_H

#include "el_pairs.h"
#include "el_softmax.h"

/* Joins a line's sums to the running ones, of which `left` remain. */
EL_INLINE void el_merge_line(const el_ints *mixed, el_merge merge, uint32_t left, int32_t *sums)
{
    EL_UNROLL
    for (uint32_t i = 0; i < EL_LINE_SUMS; i += EL_LANES) {
        if (i < left) {
            const el_ints kept = el_vload(sums + i, left - i) >> merge.keep;
            el_vstore(sums + i, left - i, kept + (mixed[i / EL_LANES] >> merge.drop));
        }
    }
}

static inline void el_accumulate_values(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *weights, el_merge merge, int32_t *sums)
{
    const uint32_t n_lines = (end + 1u) / 2u - first / 2u;
    for (uint32_t i = 0; i < merge.count; i += EL_LINE_SUMS) {
        el_ints mixed[EL_LINE_VECTORS];
        el_sum_lines(cache, block, (i + first) / 2u, n_lines, weights + (first & ~1u), mixed);
        el_merge_line(mixed, merge, merge.count - i, sums + i);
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
