/* SPDX-License-Identifier: MIT */
/* The repetition penalty, as `Sampler` in edgellm/simulator/sampling.py defines it. */
#ifndef EL_PENALTY_H
#define EL_PENALTY_H

#include "el_config.h"
#include "el_math.h"

static inline int el_is_penalty(uint32_t penalty)
{
    return !penalty || (penalty >= EDGELLM_ONE && penalty <= 16u * EDGELLM_ONE);
}

/* Lowers the logits of the recent tokens among the `count` ids from `first`, each once. */
static void el_penalise(const uint32_t *recent, uint32_t penalty, uint32_t first, uint32_t count,
    int32_t *logits)
{
    for (uint32_t i = 0; i < EDGELLM_RECENT_TOKENS; i++) {
        const uint32_t index = recent[i] - first;
        uint32_t earliest = 0;
        while (index < count && recent[earliest] != recent[i]) {
            earliest++;
        }
        if (index < count && earliest == i) {
            const uint32_t factor = logits[index] > 0 ? UINT32_MAX / penalty : penalty;
            const int64_t lowered = ((int64_t)logits[index] * (int32_t)factor) >> 16;
            logits[index] = lowered < -INT32_MAX ? -INT32_MAX : (int32_t)lowered;
        }
    }
}

#endif
