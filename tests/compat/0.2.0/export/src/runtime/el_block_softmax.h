/* SPDX-License-Identifier: MIT */
/* From a block's scores to the weights of its values. */
#ifndef EL_BLOCK_SOFTMAX_H
#define EL_BLOCK_SOFTMAX_H

#include "el_softmax.h"

/* Fills all 32 weights, with zeros outside `first` to `end`. `scales` are the values'. A weight is
 * el_exp_score times the value's multiplier << unit_bits, shifted onto the largest exponent, over
 * 2^15 and rounded. It is below 2^15. If every score is EL_MASKED, only `best` means anything. */
static inline el_softmax_stats el_block_softmax(const int32_t *scores, const uint16_t *scales,
    uint32_t first, uint32_t end, const int16_t *exp2, int32_t unit_bits, int16_t *weights)
{
    el_softmax_stats block = {EL_MASKED, 0, 0};
    for (uint32_t slot = first; slot < end; slot++) {
        block.best = el_max(block.best, scores[slot]);
        block.largest = el_max(block.largest, scales[slot] >> 8);
    }
    for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
        weights[slot] = 0;
    }
    for (uint32_t slot = first; slot < end; slot++) {
        const int32_t exp_score = el_exp_score(exp2, block.best, scores[slot]);
        const int32_t scale = scales[slot];
        const int32_t factor =
            ((scale & 255) << unit_bits) >> el_amount(block.largest - (scale >> 8));
        block.total += (uint32_t)exp_score;
        weights[slot] = (int16_t)((exp_score * factor + (1 << 14)) >> 15);
    }
    return block;
}

#endif
