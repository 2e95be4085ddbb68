/* SPDX-License-Identifier: MIT */
/* The scoring functions of an export that was made without --score-rows. */
#ifndef EL_NO_SCORE_H
#define EL_NO_SCORE_H

#include "el_config.h"

int EL_API(begin_score)(el_context *ctx, const edgellm_packed *packed)
{
    (void)ctx, (void)packed;
    return EDGELLM_ERROR_UNSUPPORTED;
}

int EL_API(score)(el_context *ctx, const edgellm_packed *packed)
{
    return EL_API(begin_score)(ctx, packed);
}

int EL_API(score_hidden)(const el_context *ctx, uint32_t row, int32_t *mantissas, int32_t *exponent)
{
    (void)ctx, (void)row, (void)mantissas, (void)exponent;
    return EDGELLM_ERROR_UNSUPPORTED;
}

int EL_API(score_logprobs)(el_context *ctx, uint32_t row, const uint32_t *tokens, size_t count,
    int32_t *logprobs)
{
    (void)ctx, (void)row, (void)tokens, (void)count, (void)logprobs;
    return EDGELLM_ERROR_UNSUPPORTED;
}

#endif
