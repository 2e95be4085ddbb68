/* SPDX-License-Identifier: MIT */
/* From a block's scores to the weights of its values; portable/el_block_softmax.h has the sums.
 *
 * What the values' scales contribute is the same for every query head, so it is found first.
 */
#ifndef EL_BLOCK_SOFTMAX_H
#define EL_BLOCK_SOFTMAX_H

#include "el_exp_scores.h"

#define EL_SOFTMAX_BY_FACTORS

/* Each slot's multiplier << unit_bits, shifted onto the largest exponent, and then that
 * exponent. */
typedef union {
    uint16_t of[EL_KEY_BLOCK + 1u];
    uint32_t aligned;
} el_factors;

/* Returns what el_block_softmax takes in place of the scales. */
static inline const uint16_t *el_find_factors(const uint16_t *scales, uint32_t first, uint32_t end,
    int32_t unit_bits, el_factors *factors)
{
    factors->of[EL_KEY_BLOCK] =
        (uint16_t)el_shift_factors(scales, first, end, unit_bits, factors->of);
    return factors->of;
}

static inline el_softmax_stats el_block_softmax(const int32_t *scores, const uint16_t *factors,
    uint32_t first, uint32_t end, const int16_t *exp2, int32_t unit_bits, int16_t *weights)
{
    (void)unit_bits;
    if (end - first < EL_KEY_BLOCK) {
        el_clear_weights(weights);
    }
    const uint64_t both =
        el_exp_scores(scores + first, factors + first, weights + first, end - first, exp2);
    el_softmax_stats block = {(int32_t)(both >> 32), factors[EL_KEY_BLOCK], (uint32_t)both};

    /* The routine takes EL_MASKED for a score, which counts only beside the very lowest. */
    const int32_t drop = (block.best >> EL_SCORE_BITS) - (EL_MASKED >> EL_SCORE_BITS);
    for (uint32_t slot = first; EL_MAY_MASK && drop < 16 && slot < end; slot++) {
        if (scores[slot] == EL_MASKED) {
            block.total -= (uint32_t)(exp2[255] >> drop);
            weights[slot] = 0;
        }
    }
    return block;
}

#endif
