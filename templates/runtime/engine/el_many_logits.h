/* SPDX-License-Identifier: MIT */
/* Counting a whole segment of logits. Where code is not scarce, that has a faster loop. */
#ifndef EL_MANY_LOGITS_H
#define EL_MANY_LOGITS_H

#include "el_largest.h"
#include "el_logsumexp.h"

#ifndef EL_HOSTED
#define EL_HOSTED 0
#endif
#define EL_FEWEST_LOGITS 32u /* that are worth it */
#define EL_MOST_LOGITS 65536u /* whose sums fit 32 bits */

/* The largest goes first, so that no other raises the top, and the loop has no branch. Neighbours
 * often share a bucket, so they have their own sums. Returns zero if it has counted nothing. */
static inline int el_count_many_logits(el_lse_buckets *buckets, const int32_t *logits,
    uint32_t count)
{
    if (!EL_HOSTED || count < EL_FEWEST_LOGITS || count > EL_MOST_LOGITS) {
        return 0;
    }
    uint32_t sums[2][EL_DEPTH + 1] = {{0}};
    const int32_t largest = el_largest(logits, count);
    el_count_logit(buckets, largest);
    const el_lse_buckets own = {{0}, buckets->exp2, buckets->factor, buckets->top};
    for (uint32_t i = 0; i < count; i++) {
        const el_level level = el_level_of(&own, logits[i]);
        sums[i % 2u][el_least(el_depth_of(&own, level), EL_DEPTH)] +=
            (uint32_t)el_lookup(own.exp2, level.below);
    }
    const el_level twice = el_level_of(&own, largest);
    sums[0][el_least(el_depth_of(&own, twice), EL_DEPTH)] -=
        (uint32_t)el_lookup(own.exp2, twice.below);
    for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
        buckets->sums[((uint32_t)own.top - depth) % 32u] += sums[0][depth] + sums[1][depth];
    }
    return 1;
}

/* The first logit from `i` on that is above the floor, or `count`. */
static inline uint32_t el_next_above(const int32_t *logits, uint32_t i, uint32_t count,
    int32_t floor)
{
    while (count - i >= 64u && el_largest(logits + i, 64u) <= floor) {
        i += 64u;
    }
    while (i < count && logits[i] <= floor) {
        i++;
    }
    return i;
}

#endif
