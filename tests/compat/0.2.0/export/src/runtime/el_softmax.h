/* SPDX-License-Identifier: MIT */
/* The pieces of the online softmax. Scores are base-2 logarithms with 8 fractional bits. */
#ifndef EL_SOFTMAX_H
#define EL_SOFTMAX_H

#include "el_cache.h"

#define EL_SCORE_BITS 8
#define EL_MAY_MASK (EL_USES(MASK) || EL_USES(SELECTION) || EL_USES(SCORING))

typedef struct {
    int32_t best;    /* the block's largest score */
    int32_t largest; /* the largest exponent of its values, plus 128 */
    uint32_t total;  /* the sum of its exp scores */
} el_softmax_stats;

/* One 16-bit value for each slot, aligned so that kernels may read two words at a time. */
typedef union {
    int16_t of[EL_KEY_BLOCK];
    uint64_t aligned;
} el_block_weights;

/* The unnormalised probability 2^score in 15 bits, relative to `best` rounded up to a whole power
 * of two. */
static inline int32_t el_exp_score(const int16_t *exp2, int32_t best, int32_t score)
{
    const uint32_t below = (uint32_t)(best | 255) - (uint32_t)score;
    if (EL_MAY_MASK && score == EL_MASKED) {
        return 0;
    }
    return exp2[below & 255u] >> el_least(below >> EL_SCORE_BITS, 31);
}

/* How a block's sums join the running ones: (running >> keep) + (block >> drop). */
typedef struct {
    uint32_t count; /* how many leading dimensions of a value are summed */
    int32_t keep, drop; /* in 0..31 */
} el_merge;

#endif
