/* SPDX-License-Identifier: MIT */
/* The log-probabilities of chosen tokens. */
#ifndef EL_LOGPROBS_H
#define EL_LOGPROBS_H

#include "el_compact.h"
#include "el_feed.h"
#include "el_logsumexp.h"
#include "el_stream.h"

typedef struct {
    el_lse_buckets buckets;
    const uint32_t *tokens;
    int32_t *results; /* they hold the tokens' logits until the total is known */
    size_t count;
} el_logprob_state;

EL_STATIC_ASSERT(logprobs_fit, sizeof(el_logprob_state) <= EL_REDUCTION_BYTES);

static void el_take_logprobs(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    el_logprob_state *state = (el_logprob_state *)el_reduction_state(job);
    for (uint32_t i = 0; i < count; i++) {
        el_count_logit(&state->buckets, logits[i]);
    }
    for (size_t i = 0; i < state->count; i++) {
        if (state->tokens[i] - first < count) {
            state->results[i] = logits[state->tokens[i] - first];
        }
    }
}

EL_BEGIN_COMPACT

static int el_end_logprobs(el_job *job)
{
    const el_logprob_state *state = (const el_logprob_state *)el_reduction_state(job);
    for (size_t i = 0; i < state->count; i++) {
        state->results[i] = el_log_share(&state->buckets, state->results[i]);
    }
    return 0;
}

/* The context is idle. */
static int el_begin_logprobs(el_context *ctx, const uint32_t *tokens, size_t count,
    int32_t *logprobs)
{
    static const el_sink sink = {el_take_logprobs, el_end_logprobs};
    const int status = logprobs ? el_check_tokens(tokens, count) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        el_job *job = el_open_head(ctx, &sink, 0, EL_VOCAB_SIZE);
        el_logprob_state *state = (el_logprob_state *)el_reduction_state(job);
        el_open_buckets(&state->buckets, el_constant(&job->pass, el_head.exp2), EDGELLM_ONE);
        state->tokens = tokens;
        state->results = logprobs;
        state->count = count;
    }
    return status;
}

int EL_API(logprobs)(el_context *ctx, const uint32_t *tokens, size_t count, int32_t *logprobs)
{
    const int status = el_check_fed(ctx);
    return el_finish(ctx, status ? status : el_begin_logprobs(ctx, tokens, count, logprobs));
}

EL_END_COMPACT

#endif
