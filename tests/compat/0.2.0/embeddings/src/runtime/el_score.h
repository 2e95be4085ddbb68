/* SPDX-License-Identifier: MIT */
/* Packed scoring: a second step table, whose caches are scratch and whose rows are all kept. */
#ifndef EL_SCORE_H
#define EL_SCORE_H

#include "el_logprobs.h"

static int el_advance_score(el_context *ctx, el_job *job)
{
    const int ended = el_run_steps(ctx, job, EL_BODY_STEPS);
    ctx->scored_rows = ended ? job->pass.end_row : 0u;
    return ended;
}

int EL_API(begin_score)(el_context *ctx, const edgellm_packed *packed)
{
    uint32_t rows = 0;
    int status = el_check_idle(ctx);
    if (!status && (!packed || !packed->lengths || packed->mask > EDGELLM_MASK_SET)) {
        status = EDGELLM_ERROR_ARGUMENT;
    }
    if (!status && !EL_CAUSAL && packed->mask == EDGELLM_MASK_CAUSAL) {
        status = EDGELLM_ERROR_UNSUPPORTED;
    }
    for (uint32_t part = 0; !status && part < packed->n_parts; part++) {
        status = packed->lengths[part] > EL_SCORE_ROWS - rows ? EDGELLM_ERROR_FULL : EDGELLM_OK;
        rows += packed->lengths[part];
    }
    status = status ? status : rows ? el_check_tokens(packed->tokens, rows) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        el_job *job = el_open_job(ctx, el_advance_score, 0);
        EL_IF_AHEAD(ctx->ahead.has_logits = 0);
        job->steps = el_score_steps;
        job->pass.tokens = packed->tokens;
        job->pass.packed = packed;
        job->pass.position = job->pass.cursor = 0;
        job->pass.end_row = rows;
    }
    return status;
}

int EL_API(score)(el_context *ctx, const edgellm_packed *packed)
{
    return el_finish(ctx, EL_API(begin_score)(ctx, packed));
}

static int el_check_scored(const el_context *ctx, uint32_t row)
{
    const int status = el_check_idle(ctx);
    if (status || !ctx->scored_rows || !el_owns_scratch(ctx)) {
        return status ? status : EDGELLM_ERROR_EMPTY;
    }
    return row < ctx->scored_rows ? EDGELLM_OK : EDGELLM_ERROR_ARGUMENT;
}

int EL_API(score_hidden)(const el_context *ctx, uint32_t row, int32_t *mantissas, int32_t *exponent)
{
    const int status = mantissas && exponent ? el_check_scored(ctx, row) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        el_pass pass;
        el_open_pass(ctx, &pass);
        const int32_t *words = el_row(&pass, &el_scored_rows, row);
        EL_IF_GPU(ctx,
            ctx->gpu->pull(ctx->gpu, words, (EL_HEADER + EL_HIDDEN_SIZE) * sizeof *words);
            if (ctx->gpu->failure) return EDGELLM_ERROR_GPU);
        *exponent = words[0];
        for (uint32_t i = 0; i < EL_HIDDEN_SIZE; i++) {
            mantissas[i] = words[EL_HEADER + i];
        }
    }
    return status;
}

int EL_API(score_logprobs)(el_context *ctx, uint32_t row, const uint32_t *tokens, size_t count,
    int32_t *logprobs)
{
    int status = el_check_scored(ctx, row);
    if (status) {
        return status;
    }
    const uint32_t rows = ctx->scored_rows;
    status = el_begin_logprobs(ctx, tokens, count, logprobs);
    if (!status) {
        el_pass *pass = &el_job_of(ctx)->pass;
        pass->memory[EL_HIDDEN] = (uint8_t *)el_row(pass, &el_scored_rows, row);
    }
    status = el_finish(ctx, status);
    ctx->scored_rows = rows; /* the plan keeps the head's scratch clear of them */
    return status;
}

#endif
