/* SPDX-License-Identifier: MIT */
/* e to the power of minus some nats, both in fixed point. */
#ifndef EL_PROBABILITY_H
#define EL_PROBABILITY_H

#include "el_job.h"

#define EL_MOST_NATS (16u * EDGELLM_ONE) /* a probability this far down is zero */

static uint32_t el_probability(const el_context *ctx, uint32_t nats)
{
    const int16_t *exp2 = (const int16_t *)(const void *)(ctx->weights + EL_EXP2_IN_WEIGHTS);
    const uint32_t bits = (uint32_t)(((uint64_t)el_least(nats, EL_MOST_NATS) * EL_LOG2_E) >> 31);
    return (uint32_t)el_lookup(exp2, bits & 65535u) << 1 >> (bits >> 16);
}

#endif
