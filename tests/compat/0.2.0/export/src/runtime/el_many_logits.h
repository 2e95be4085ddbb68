/* SPDX-License-Identifier: MIT */
/* Faster loops over a segment of logits. A kernel set without them leaves that to the engine's. */
#ifndef EL_MANY_LOGITS_H
#define EL_MANY_LOGITS_H

#include "el_logsumexp.h"

/* el_count_logit for each of them, or for none. Returns nonzero if it has counted them. */
static inline int el_count_many_logits(el_lse_buckets *buckets, const int32_t *logits,
    uint32_t count)
{
    (void)buckets;
    (void)logits;
    (void)count;
    return 0;
}

/* The first logit from `i` on that is above the floor, or `count`. */
static inline uint32_t el_next_above(const int32_t *logits, uint32_t i, uint32_t count,
    int32_t floor)
{
    while (i < count && logits[i] <= floor) {
        i++;
    }
    return i;
}

#endif
