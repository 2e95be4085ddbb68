/* SPDX-License-Identifier: MIT */
/* Runs the head and streams its logits to a sink, so that they are never all in memory. */
#ifndef EL_STREAM_H
#define EL_STREAM_H

#include "el_head.h"
#include "el_job.h"
#include "el_penalty.h"

/* What a sink keeps between segments. It is EL_REDUCTION_BYTES long. */
static inline void *el_reduction_state(const el_job *job)
{
    return el_memory(&job->pass, EL_REDUCTION_AT);
}

static inline int32_t *el_segment(const el_job *job)
{
    return (int32_t *)el_memory(&job->pass, el_head.logits);
}

EL_HOT static void el_head_task(void *opaque, uint32_t first, uint32_t end)
{
    const el_job *job = (const el_job *)opaque;
    const uint32_t rows = el_head.matrix.kernel->tile_rows;
    el_head_tiles(&el_head, &job->pass, job->next_id / rows + first, end - first,
        el_segment(job) + first * rows);
}

/* The logits of some tiles, from the one that holds next_id. */
static inline void el_fill_segment(const el_context *ctx, el_job *job, uint32_t tiles)
{
    const uint32_t rows = el_head.matrix.kernel->tile_rows;
    EL_IF_GPU(ctx,
        ctx->gpu->logits(ctx->gpu, job->next_id / rows * rows, tiles * rows, el_segment(job));
        return);
    EL_IF_AHEAD(if (ctx->ahead.has_logits || job->second_look == EL_KEPT_LOGITS) {
        el_copy_within(ctx, el_segment(job),
            el_logits_ahead(ctx, &job->pass) + job->next_id / rows * rows,
            tiles * rows * sizeof(int32_t));
        return;
    });
    if (el_has_helpers(ctx) && tiles > 1u && tiles * rows >= EL_PARALLEL_COST / EL_HIDDEN_SIZE &&
        el_suits_two_cores(&job->pass, el_head.matrix.tiles)) {
        el_spread(ctx, el_head_task, job, tiles);
    } else {
        el_head_task(job, 0, tiles);
    }
    EL_IF_AHEAD(if (job->second_look == EL_KEEPS_LOGITS) {
        el_copy_within(ctx, el_logits_ahead(ctx, &job->pass) + job->next_id / rows * rows,
            el_segment(job), tiles * rows * sizeof(int32_t));
    });
}

/* Gives the sink the ids from next_id to end_id. Returns nonzero if the budget covered them. */
EL_HOT static int el_stream(const el_context *ctx, el_job *job)
{
    const uint32_t rows = el_head.matrix.kernel->tile_rows;
    EL_IF_GPU(ctx, if (el_is_sampling(job)) return el_offload_sampling(ctx, job));
    while (job->next_id < job->end_id) {
        const uint32_t skipped = job->next_id % rows, left = job->end_id - job->next_id;
        const uint32_t wanted = el_least((skipped + left + rows - 1u) / rows, el_head.segment);
        const uint32_t tiles = el_afford(job, (uint64_t)rows * EL_HIDDEN_SIZE,
            el_page_in(&job->pass, &el_head.matrix, job->next_id / rows, wanted));
        if (tiles) {
            el_fill_segment(ctx, job, tiles);
        }
        el_page_out(&job->pass);
        if (!tiles) {
            return 0;
        }
        const uint32_t count = el_least(tiles * rows - skipped, left);
        if (job->penalty) {
            el_penalise(ctx->recent, job->penalty, job->next_id, count, el_segment(job) + skipped);
        }
        job->sink->take(job, job->next_id, count, el_segment(job) + skipped);
        job->next_id += count;
    }
    return 1;
}

EL_HOT static int el_advance_head(el_context *ctx, el_job *job)
{
    if (!el_run_steps(ctx, job, EL_ROW_STEPS)) { /* the head's Quantize, and any screen */
        return 0;
    }
    do {
        if (!el_stream(ctx, job)) {
            return 0;
        }
        job->next_id = job->first_id;
        EL_IF_AHEAD(job->second_look = job->second_look ? EL_KEPT_LOGITS : EL_ONE_LOOK);
    } while (job->sink->done && job->sink->done(job));
    EL_IF_AHEAD(job->second_look = EL_ONE_LOOK);
    return el_observe(ctx, job->step);
}

static inline int el_check_fed(const el_context *ctx)
{
    const int status = el_check_idle(ctx);
#ifdef EL_STEERING_STATE_AT
    if (!status && ctx->is_rewound) {
        return EDGELLM_ERROR_EMPTY;
    }
#endif
    return status ? status : ctx->cursor ? EDGELLM_OK : EDGELLM_ERROR_EMPTY;
}

static el_job *el_open_head(el_context *ctx, const el_sink *sink, uint32_t first, uint32_t end)
{
    el_job *job = el_open_job(ctx, el_advance_head, EL_BODY_STEPS);
    EL_IF_AHEAD(job->step += ctx->ahead.has_logits); /* which need no Quantize */
    EL_IF_AHEAD(job->second_look = EL_ONE_LOOK);
    job->sink = sink;
    job->penalty = 0;
    job->first_id = job->next_id = first;
    job->end_id = end;
    return job;
}

#endif
