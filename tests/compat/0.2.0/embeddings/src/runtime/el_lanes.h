/* SPDX-License-Identifier: MIT */
/* What the routines of attention share. */
#ifndef EL_LANES_H
#define EL_LANES_H

#include "el_routine.h"
#include "el_softmax.h"

#define EL_LANE 8u /* dimensions */

typedef int32_t __attribute__((may_alias)) el_word;

/* The routines take one byte of a score's shift, as a slot's exponent is. This leaves that, and
 * returns the rest, which is seldom any. */
static inline int32_t el_excess_shift(int32_t *shift)
{
    if (__builtin_expect((uint32_t)*shift < 256u, 1)) {
        return 0;
    }
    const int32_t excess = el_amount(*shift - 255);
    *shift = *shift < 0 ? 0 : 255;
    return excess;
}

/* From the slot that `keys` and `dots` point at, up to `end`, in fours: sets each dot to that of
 * one lane of the key and the query, or adds that to it. */
#define EL_KEYS_ROUTINE(name, code)                                                                \
    EL_ROUTINE(void, name, (const void *keys, const int16_t *query, int32_t *dots,                 \
                   const int32_t *end), code)

/* Turns those dots into scores, with a shift in 0..255. */
#define EL_SCALE_ROUTINE(name, code)                                                               \
    EL_ROUTINE(void, name, (const uint16_t *scales, int32_t shift, int32_t *dots,                  \
                   const int32_t *end), code)

/* Sets the eight sums of one lane of values, weighted, over the slots up to `end`, in fours. */
#define EL_VALUES_ROUTINE(name, code)                                                              \
    EL_ROUTINE(void, name, (const void *values, const int16_t *weights, int32_t *sums,             \
                   const int16_t *end), code)

/* Writes `count` weights. Returns the best score in the high word, and their total in the
 * low. */
#define EL_EXP_SCORES_ROUTINE(code)                                                                \
    EL_ROUTINE(uint64_t, el_exp_scores, (const int32_t *scores, const uint16_t *factors,           \
                   int16_t *weights, uint32_t count, const int16_t *exp2), code)

#endif
