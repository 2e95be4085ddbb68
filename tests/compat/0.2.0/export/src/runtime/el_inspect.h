/* SPDX-License-Identifier: MIT */
/* Logits, their checksum, and the checksum of any step. */
#ifndef EL_INSPECT_H
#define EL_INSPECT_H

#include "el_compact.h"
#include "el_stream.h"

EL_BEGIN_COMPACT

static void el_copy_logits(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    int32_t *to = *(int32_t **)el_reduction_state(job) + (first - job->first_id);
    for (uint32_t i = 0; i < count; i++) {
        to[i] = logits[i];
    }
}

int EL_API(logits)(el_context *ctx, uint32_t first, uint32_t count, int32_t *logits)
{
    static const el_sink sink = {el_copy_logits, NULL};
    int status = logits ? el_check_fed(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (!status && (first > EL_VOCAB_SIZE || count > EL_VOCAB_SIZE - first)) {
        status = EDGELLM_ERROR_TOKEN;
    }
    if (!status) {
        *(int32_t **)el_reduction_state(el_open_head(ctx, &sink, first, first + count)) = logits;
    }
    return el_finish(ctx, status);
}

EL_END_COMPACT

static void el_hash_logits(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += el_hash(logits[i], first + i);
    }
    *(uint32_t *)el_reduction_state(job) += sum;
}

static const el_sink el_hash_sink = {el_hash_logits, NULL};

EL_BEGIN_COMPACT

int EL_API(checksum)(el_context *ctx, uint32_t *checksum)
{
    int status = checksum ? el_check_fed(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        uint32_t *sum =
            (uint32_t *)el_reduction_state(el_open_head(ctx, &el_hash_sink, 0, EL_VOCAB_SIZE));
        *sum = 0;
        status = el_finish(ctx, status);
        *checksum = *sum;
    }
    return status;
}

uint32_t EL_API(trace)(const el_context *ctx)
{
    if (!ctx || !ctx->weights || ctx->busy != EL_RUNNING || !el_owns_scratch(ctx)) {
        return 0;
    }
    el_job *job = el_job_of(ctx);
    if (job->step < EL_ROW_STEPS) {
        const el_step *step = &job->steps[job->step];
        EL_IF_GPU(ctx, ctx->gpu->pull_step(ctx->gpu, &job->pass, job->step));
        return step->op->trace(step->params, &job->pass, job->pass.end_row - 1u);
    }
    /* The logits have streamed past, so they are computed again. The job's sink has finished. */
    uint32_t *sum = (uint32_t *)el_reduction_state(job), kept = *sum;
    job->sink = &el_hash_sink;
    job->next_id = *sum = 0;
    job->end_id = EL_VOCAB_SIZE;
    job->budget = EL_UNLIMITED;
    el_stream(ctx, job);
    const uint32_t result = *sum;
    *sum = kept;
    return result;
}

EL_END_COMPACT

#endif
