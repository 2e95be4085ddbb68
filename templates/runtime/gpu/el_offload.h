/* SPDX-License-Identifier: MIT */
/* Hands the engine's work to a GPU, where EL_IF_GPU marks it. */
#ifndef EL_OFFLOAD_H
#define EL_OFFLOAD_H

#include "el_gpu.h"
#include "el_sample.h"

static int el_offload_steps(const el_context *ctx, el_job *job, uint32_t end)
{
    el_gpu *gpu = ctx->gpu;
    if (job->advance == el_advance_feed && job->remaining == 1u) {
        end = EL_BODY_STEPS; /* a lone token goes all the way at once, as one graph */
    }
    while (job->step < end) {
        const uint32_t stop = ctx->observer ? job->step + 1u : end;
        gpu->run(gpu, &job->pass, job->step, stop);
        if (gpu->failure) {
            return 0;
        }
        if (!ctx->observer && gpu->heartbeat) {
            gpu->heartbeat(gpu->heartbeat_user, stop - 1u);
        }
        if (!el_observe(ctx, job->step) || !el_owns_scratch(ctx)) {
            return 0;
        }
        job->step = stop;
    }
    return 1;
}

static int el_is_sampling(const el_job *job)
{
    return job->sink->done == el_end_sample || job->sink->done == el_end_candidates;
}

/* Leaves the state as the job's sink would after seeing every logit. */
static int el_offload_sampling(const el_context *ctx, el_job *job)
{
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    const int greedy = job->sink->take == el_take_greedy;
    el_logit_stats stats = {.penalty = job->penalty, .count = 1};
    for (uint32_t i = 0; i < EDGELLM_RECENT_TOKENS; i++) {
        stats.recent[i] = ctx->recent[i];
    }
    if (!greedy) {
        stats.buckets = state->buckets;
    }
    if (job->sink->take == el_take_rest) {
        stats.walks = 1;
        stats.depths = state->depths;
        stats.draw = state->draw;
        stats.logits[0] = state->best[state->count - 1u].logit;
        stats.tokens[0] = state->best[state->count - 1u].token;
    } else if (!greedy) {
        const uint32_t top_k = state->sampler.top_k;
        stats.count = el_least(top_k ? top_k : EDGELLM_MAX_TOP_K, EL_TOKEN_COUNT);
    }

    ctx->gpu->logit_stats(ctx->gpu, &stats);
    if (!greedy) {
        state->buckets = stats.buckets;
    }
    for (state->count = 0; state->count < stats.count; state->count++) {
        state->best[state->count].logit = stats.logits[state->count];
        state->best[state->count].token = stats.tokens[state->count];
    }
    return !ctx->gpu->failure;
}

const struct el_tables *EL_API(gpu_tables)(void)
{
#if EL_SCORE_ROWS
    static const el_tables tables = {el_steps, el_score_steps, &el_head};
#else
    static const el_tables tables = {el_steps, NULL, &el_head};
#endif
    return &tables;
}

const char *EL_API(gpu_failure)(const el_context *ctx)
{
    return ctx && ctx->gpu ? ctx->gpu->failure : NULL;
}

int EL_API(set_heartbeat)(el_context *ctx, edgellm_observer heartbeat, void *user)
{
    if (ctx && ctx->gpu) {
        ctx->gpu->heartbeat = heartbeat;
        ctx->gpu->heartbeat_user = user;
        heartbeat = NULL;
    }
    return EL_API(set_observer)(ctx, heartbeat, user);
}

#endif
