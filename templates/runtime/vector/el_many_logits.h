/* SPDX-License-Identifier: MIT */
#ifndef EL_MANY_LOGITS_H
#define EL_MANY_LOGITS_H

#include "el_largest.h"
#include "el_logsumexp.h"

#define EL_LOGIT_BLOCK 64u
#define EL_MOST_LOGITS 65536u /* whose sums fit 32 bits */

/* The largest goes first, so that no other raises the top. Each other's level then follows from its
 * distance below that one, in products of 15-bit parts that fit a lane. Neighbours often share a
 * bucket, so they have their own sums. */
EL_WITH_VECTORS static inline int el_count_many_logits(el_lse_buckets *buckets,
    const int32_t *logits, uint32_t count)
{
    const uint32_t factor = buckets->factor, high = factor >> 15, low = factor & 32767u;
    if (count < EL_LOGIT_BLOCK || count > EL_MOST_LOGITS || !factor) {
        return 0;
    }
    const uint32_t whole = count - count % EL_LOGIT_BLOCK;
    const int32_t largest = el_largest(logits, whole);
    const el_level level = el_level_of(buckets, largest);
    const uint32_t scaled = (uint32_t)largest * factor;
    const int64_t floor = largest - ((int64_t)(EL_DEPTH + 2) << 31) / factor - 1;
    const el_ints lowest = el_vall(floor < INT32_MIN ? INT32_MIN : (int32_t)floor);
    const int16_t *exp2 = buckets->exp2;
    el_count_logit(buckets, largest);
    const uint32_t first_depth = el_least(el_depth_of(buckets, level), EL_DEPTH);
    uint32_t sums[4][EL_DEPTH + 1] = {{0}};
    sums[0][first_depth] = 0u - (uint32_t)el_lookup(exp2, level.below); /* it has been counted */
    for (const int32_t *block = logits; block < logits + whole; block += EL_LOGIT_BLOCK) {
        int32_t depths[EL_LOGIT_BLOCK], belows[EL_LOGIT_BLOCK], scores[EL_LOGIT_BLOCK];
        for (uint32_t i = 0; i < EL_LOGIT_BLOCK; i += EL_LANES) {
            const el_words under =
                (uint32_t)largest - (el_words)el_vmax(el_vload(block + i, EL_LANES), lowest);
            const el_ints borrow = (el_ints)((scaled & 32767u) - (under & 32767u) * low) >> 15;
            const el_ints drop =
                (el_ints)(level.below + under * high + (under >> 15) * low) - borrow;
            el_vstore(depths + i, EL_LANES,
                el_vmin((drop >> 16) + (int32_t)first_depth, el_vall(EL_DEPTH)));
            el_vstore(belows + i, EL_LANES, drop & 65535);
        }
        for (uint32_t i = 0; i < EL_LOGIT_BLOCK; i += EL_LANES) {
            const el_ints below = el_vload(belows + i, EL_LANES);
            const el_ints pairs = el_vpairs_at(exp2, below >> 8), first = pairs & 0xFFFF;
            el_vstore(scores + i, EL_LANES,
                first + ((((pairs >> 16) - first) * (below & 255)) >> 8));
        }
        for (uint32_t i = 0; i < EL_LOGIT_BLOCK; i += 4u) {
            EL_UNROLL
            for (uint32_t k = 0; k < 4u; k++) {
                sums[k][(uint32_t)depths[i + k]] += (uint32_t)scores[i + k];
            }
        }
    }
    for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
        buckets->sums[((uint32_t)buckets->top - depth) % 32u] +=
            sums[0][depth] + sums[1][depth] + sums[2][depth] + sums[3][depth];
    }
    for (uint32_t i = whole; i < count; i++) {
        el_count_logit(buckets, logits[i]);
    }
    return 1;
}

static inline uint32_t el_next_above(const int32_t *logits, uint32_t i, uint32_t count,
    int32_t floor)
{
    while (count - i >= EL_LOGIT_BLOCK && el_largest(logits + i, EL_LOGIT_BLOCK) <= floor) {
        i += EL_LOGIT_BLOCK;
    }
    while (i < count && logits[i] <= floor) {
        i++;
    }
    return i;
}

#endif
