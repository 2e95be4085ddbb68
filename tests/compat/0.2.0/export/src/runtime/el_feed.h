/* SPDX-License-Identifier: MIT */
/* Feeding tokens, a chunk at a time. */
#ifndef EL_FEED_H
#define EL_FEED_H

#include "el_job.h"

#ifdef EL_STEERING_STATE_AT
/* The tokens that were fed, as a ring of EL_CONTEXT by position. A GPU has no use for them. */
static inline uint32_t *el_history(const el_context *ctx)
{
    const el_address at = EL_STEERING_STATE_AT;
    return (uint32_t *)(void *)(ctx->arenas[(at & 15u) - EL_SCRATCH] + (at & ~15u));
}
#endif

static int el_check_tokens(const uint32_t *tokens, size_t count)
{
    if (!tokens && count) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] >= EL_VOCAB_SIZE) {
            return EDGELLM_ERROR_TOKEN;
        }
    }
    return EDGELLM_OK;
}

EL_HOT static int el_advance_feed(el_context *ctx, el_job *job)
{
    el_pass *pass = &job->pass;
    while (job->remaining) {
        EL_IF_AHEAD(el_drop_drafts(ctx); el_forget_ahead(ctx));
        const uint32_t rows = job->remaining < EL_CHUNK ? (uint32_t)job->remaining : EL_CHUNK;
        pass->first_row = 0;
        pass->end_row = rows;
        if (!el_run_steps(ctx, job, EL_STATEFUL_STEPS)) {
            return 0;
        }
        /* Later steps leave nothing behind for later tokens, so only the very last row needs them. */
        pass->first_row = rows - 1u;
        if (job->remaining == rows && !el_run_steps(ctx, job, EL_BODY_STEPS)) {
            return 0;
        }
        for (uint32_t row = 0; row < rows; row++) {
            ctx->recent[(pass->position + row) % EDGELLM_RECENT_TOKENS] = pass->tokens[row];
#ifdef EL_STEERING_STATE_AT
            el_history(ctx)[(pass->position + row) % EL_CONTEXT] = pass->tokens[row];
            ctx->is_rewound = 0;
#endif
        }
        EL_IF_AHEAD(ctx->ahead.passes++);
        job->step = 0;
        job->remaining -= rows;
        pass->tokens += rows;
        pass->position += rows;
        pass->cursor += rows;
#if EL_REWIND
        if (pass->cursor >= EL_REWIND_FROM) {
            pass->cursor -= EL_REWIND;
        }
#endif
        ctx->position = pass->position;
        ctx->cursor = pass->cursor;
    }
    return 1;
}

EL_APART int EL_API(begin_feed)(el_context *ctx, const uint32_t *tokens, size_t count)
{
    int status = EL_CAUSAL ? el_check_idle(ctx) : EDGELLM_ERROR_UNSUPPORTED;
    status = status ? status : el_check_tokens(tokens, count);
    if (status) {
        return status;
    }
    if (!EL_REWIND && count > EL_CONTEXT - ctx->position) {
        return EDGELLM_ERROR_FULL;
    }
    el_job *job = el_open_job(ctx, el_advance_feed, 0);
    job->pass.tokens = tokens;
    job->remaining = count;
    return EDGELLM_OK;
}

int EL_API(feed)(el_context *ctx, const uint32_t *tokens, size_t count)
{
    return el_finish(ctx, EL_API(begin_feed)(ctx, tokens, count));
}

#endif
