/* SPDX-License-Identifier: MIT */
/* Picks one of the tokens that a schema allows, from only those rows of the head. */
#ifndef EL_CHOOSE_H
#define EL_CHOOSE_H

#include "el_matcher.h"
#include "el_sample.h"

/* A choice, as far as it has got. */
typedef struct {
    el_options options, left; /* all of them, and those that this pass has yet to offer */
    el_lse_buckets share;     /* of the allowed and the stop tokens */
    uint32_t first, count;    /* the ids whose logits are in the head's segment */
    uint32_t is_first_pass, id;
    /* Of the chosen token's share: a model that would rather say nothing is not confident. */
    int32_t logprob;
} el_choice;

/* Brings the logit of `id` into the segment, unless the budget is spent. */
static int el_reach_logit(const el_context *ctx, el_job *job, el_choice *choice, uint32_t id)
{
    const uint32_t rows = el_head.matrix.kernel->tile_rows, first = id - id % rows;
    if (id - choice->first < choice->count) {
        return 1;
    }
    /* Inside a string nearly every token is allowed, so whole segments waste nothing. */
    const uint32_t wanted = choice->options.in_text ? el_head.segment : 1u;
    const uint32_t tiles = el_afford(job, (uint64_t)rows * EL_HIDDEN_SIZE,
        el_least(wanted, (EL_VOCAB_SIZE - first + rows - 1u) / rows));
    if (tiles) {
        job->next_id = choice->first = first;
        choice->count = tiles * rows;
        el_fill_segment(ctx, job, tiles);
    }
    return tiles != 0u;
}

/* Gives the sampler the allowed tokens. Returns nonzero if the budget covered them. */
static int el_offer(const el_context *ctx, el_job *job, el_choice *choice)
{
    for (el_token token; job->end_id && (token = el_next_option(&choice->left)) != NULL;) {
        const uint32_t id = el_token_id(token);
        if (!el_reach_logit(ctx, job, choice, id)) {
            choice->left.next = token;
            return 0;
        }
        int32_t logit = el_segment(job)[id - choice->first];
        if (choice->is_first_pass) {
            el_count_logit(&choice->share, logit);
        }
        if (el_token_kind(token) != EL_TOKEN_STOP || choice->options.may_end) {
            job->sink->take(job, id, 1, &logit);
        }
    }
    return 1;
}

static int el_advance_choice(el_context *ctx, el_job *job, el_choice *choice)
{
    if (!el_run_steps(ctx, job, EL_ROW_STEPS)) { /* the head's Quantize, and any screen */
        return 0;
    }
    do {
        if (!el_offer(ctx, job, choice)) {
            return 0;
        }
        choice->left = choice->options;
        choice->is_first_pass = choice->count = 0;
    } while (job->sink->done(job));
    const el_sample_state *sampled = (const el_sample_state *)el_reduction_state(job);
    choice->logprob = el_log_share(&choice->share, sampled->best[0].logit);
    return el_observe(ctx, job->step);
}

/* Begins a job of sampling, which the caller must advance with el_advance_choice. */
static int el_begin_choice(el_context *ctx, const edgellm_sampler *sampler, el_options options,
    el_choice *choice)
{
    choice->options = choice->left = options;
    choice->first = choice->count = 0;
    choice->is_first_pass = 1;
    el_open_buckets(&choice->share, ctx->weights + EL_EXP2_IN_WEIGHTS, EDGELLM_ONE);
    return EL_API(begin_sample)(ctx, sampler, &choice->id);
}

#endif
