/* SPDX-License-Identifier: MIT */
/* Picks one of the tokens that a schema allows, from only those rows of the head. */
#ifndef EL_CHOOSE_H
#define EL_CHOOSE_H

#include "el_matcher.h"
#include "el_sample.h"

/* The ids whose logits are in the head's segment. */
typedef struct {
    uint32_t first, count;
} el_window;

/* The logit of `id`. If it must be computed, so are up to `tiles` tiles from its own. */
static int32_t el_logit_of(const el_context *ctx, el_job *job, el_window *window, uint32_t id,
    uint32_t tiles)
{
    const uint32_t rows = el_head.matrix.kernel->tile_rows;
    if (id - window->first >= window->count) {
        job->next_id = window->first = id - id % rows;
        tiles = el_least(tiles, (EL_VOCAB_SIZE - window->first + rows - 1u) / rows);
        window->count = tiles * rows;
        el_fill_segment(ctx, job, tiles);
    }
    return el_segment(job)[id - window->first];
}

/* Gives the sampler the allowed tokens. `share` counts them and the stop tokens, unless null. */
static void el_offer(const el_context *ctx, el_job *job, el_options options, el_lse_buckets *share)
{
    /* Inside a string nearly every token is allowed, so whole segments waste nothing. */
    const uint32_t tiles = options.in_text ? el_head.segment : 1u;
    el_window window = {0, 0};
    for (el_token token; job->end_id && (token = el_next_option(&options)) != NULL;) {
        int32_t logit = el_logit_of(ctx, job, &window, el_token_id(token), tiles);
        if (share) {
            el_count_logit(share, logit);
        }
        if (el_token_kind(token) != EL_TOKEN_STOP || options.may_end) {
            job->sink->take(job, el_token_id(token), 1, &logit);
        }
    }
}

/* The context is idle and fed, and the sampler is valid. Also gives the log of the token's share
 * among the allowed and the stop tokens: a model that would rather say nothing is not confident.
 * Null means that the job lost its scratch, or its GPU. */
static el_token el_choose(el_context *ctx, const edgellm_sampler *sampler, el_options options,
    int32_t *logprob)
{
    el_job *job = el_job_of(ctx);
    el_lse_buckets share;
    uint32_t id = 0;
    EL_API(begin_sample)(ctx, sampler, &id);
    job->budget = EL_UNLIMITED;
    ctx->busy = EL_RUNNING;
    if (!el_run_steps(ctx, job, EL_BODY_STEPS + 1u)) { /* the head's Quantize */
        ctx->busy = EL_OPEN;
        return NULL;
    }
    el_open_buckets(&share, el_constant(&job->pass, el_head.exp2), EDGELLM_ONE);
    el_offer(ctx, job, options, &share);
    while (job->sink->done(job)) {
        el_offer(ctx, job, options, NULL);
    }
    *logprob =
        el_log_share(&share, ((const el_sample_state *)el_reduction_state(job))->best[0].logit);
    el_observe(ctx, job->step); /* nothing in the scratch is needed any more */
    ctx->busy = EL_IDLE;
    return el_find_token(&options, id);
}

#endif
