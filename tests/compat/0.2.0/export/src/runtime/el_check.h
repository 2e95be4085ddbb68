/* SPDX-License-Identifier: MIT */
/* The pass that checks drafts: it reads each matrix once, the head included, for all of its rows. */
#ifndef EL_CHECK_H
#define EL_CHECK_H

#include "el_ahead.h"
#include "el_feed.h"

#define EL_HIDDEN_BYTES ((EL_HEADER + EL_HIDDEN_SIZE) * sizeof(int32_t))

static void el_head_rows_task(void *opaque, uint32_t first, uint32_t end)
{
    const el_pass *pass = &((const el_job *)opaque)->pass;
    const uint32_t tile_rows = el_head.matrix.kernel->tile_rows;
    el_matrix matrix = el_head.matrix;
    matrix.x = el_rows_ahead.inputs;
    el_matmul matmul = el_matmul_of(&matrix, pass, first, 0);
    matmul.n_tiles = end - first;
    matmul.out = el_row(pass, &el_rows_ahead.logits, pass->first_row) + first * tile_rows;
    matmul.out_stride = el_rows_ahead.logits.stride;
    matrix.kernel->multiply(&matmul);
    for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
        el_scale_logits(&el_head, pass, *el_row(pass, &matrix.x, row), matmul.n_tiles * tile_rows,
            el_row(pass, &el_rows_ahead.logits, row) + first * tile_rows);
    }
}

/* The last step of the body and the head's Quantize have room for one row, so the rows take turns. */
static int el_finish_rows(const el_context *ctx, el_job *job)
{
    const uint32_t tile_rows = el_head.matrix.kernel->tile_rows;
    const uint32_t tiles = (EL_VOCAB_SIZE + tile_rows - 1u) / tile_rows;
    const el_pass whole = job->pass;
    el_pass *pass = &job->pass;
    EL_IF_GPU(ctx, ctx->gpu->look_ahead(ctx->gpu, pass, &el_rows_ahead); return 1);
    for (uint32_t row = whole.first_row; row < whole.end_row; row++) {
        job->step = EL_BODY_STEPS - 1u;
        pass->first_row = row;
        pass->end_row = row + 1u;
        if (!el_run_steps(ctx, job, EL_BODY_STEPS)) {
            return 0;
        }
        el_copy_within(ctx, el_row(pass, &el_rows_ahead.hidden, row), pass->memory[EL_HIDDEN],
            EL_HIDDEN_BYTES);
    }
    /* Only now, since the Quantize's row may lie where the last step's inputs were. */
    pass->first_row = 0;
    pass->end_row = 1;
    for (uint32_t row = whole.first_row; EL_AHEAD_SHARES_HEAD && row < whole.end_row; row++) {
        pass->memory[EL_HIDDEN] = (uint8_t *)el_row(pass, &el_rows_ahead.hidden, row);
        el_run_whole(&el_steps[EL_BODY_STEPS], pass);
        el_copy_within(ctx, el_row(pass, &el_rows_ahead.inputs, row),
            el_row(pass, &el_head.matrix.x, 0), el_rows_ahead.inputs.stride * sizeof(int32_t));
    }
    *pass = whole;
    if (EL_AHEAD_SHARES_HEAD && el_has_helpers(ctx) && tiles > 1u &&
        EL_VOCAB_SIZE >= EL_PARALLEL_COST / EL_HIDDEN_SIZE) {
        el_spread(ctx, el_head_rows_task, job, tiles);
    } else if (EL_AHEAD_SHARES_HEAD) {
        el_head_rows_task(job, 0, tiles);
    }
    return 1;
}

/* The job's budget is unlimited. The last `remaining` rows are drafts. */
static int el_advance_check(el_context *ctx, el_job *job)
{
    el_pass *pass = &job->pass;
    const uint32_t last_real = pass->end_row - (uint32_t)job->remaining - 1u;
    for (const el_undo *undo = el_undos; undo->step != UINT32_MAX;) {
        if (!el_run_steps(ctx, job, undo->step)) {
            return 0;
        }
        undo = el_copy_undos(ctx, pass, undo, 0);
    }
    if (last_real && !el_run_steps(ctx, job, EL_STATEFUL_STEPS)) {
        return 0;
    }
    pass->first_row = last_real;
    return el_run_steps(ctx, job, EL_BODY_STEPS - 1u) && el_finish_rows(ctx, job);
}

/* Moves the position past the next row. */
static void el_pass_row(el_context *ctx)
{
    const uint32_t token = ctx->ahead.tokens[ctx->ahead.fed++];
    ctx->recent[ctx->position % EDGELLM_RECENT_TOKENS] = token;
    el_history(ctx)[ctx->position % EL_CONTEXT] = token;
    ctx->is_rewound = ctx->scored_rows = 0;
    ctx->position++;
    ctx->cursor++;
#if EL_REWIND
    if (ctx->cursor >= EL_REWIND_FROM) {
        ctx->cursor -= EL_REWIND;
    }
#endif
}

/* Lets the head's readers see the last row that was passed. */
static int el_show_row(el_context *ctx)
{
    el_pass pass;
    el_open_pass(ctx, &pass);
    el_copy_within(ctx, pass.memory[EL_HIDDEN],
        el_row(&pass, &el_rows_ahead.hidden, ctx->ahead.fed - 1u), EL_HIDDEN_BYTES);
    ctx->ahead.has_logits = EL_AHEAD_SHARES_HEAD;
    EL_IF_GPU(ctx,
        if (EL_AHEAD_SHARES_HEAD) ctx->gpu->take_row(ctx->gpu, el_logits_ahead(ctx, &pass)));
    return EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : EDGELLM_OK;
}

/* Passes the rows that the first of the tokens have already. Returns how many those are. */
static size_t el_pass_guessed(el_context *ctx, const uint32_t *tokens, size_t count)
{
    size_t done = 0;
    for (; done < count && ctx->ahead.fed < ctx->ahead.rows &&
           tokens[done] == ctx->ahead.tokens[ctx->ahead.fed];
         done++) {
        el_pass_row(ctx);
    }
    return done;
}

/* How many drafts fit in one pass after `count` more tokens, which fit the context. */
static uint32_t el_room_for_drafts(const el_context *ctx, size_t count)
{
    uint32_t rows = el_least(EL_AHEAD_ROWS, EL_CHUNK);
    EL_IF_GPU(ctx, rows = ctx->gpu->look_ahead ? rows : 0u);
    rows = EL_REWIND ? rows : el_least(rows, EL_CONTEXT - ctx->position);
    return count < rows ? rows - (uint32_t)count : 0u;
}

/* Feeds the tokens. The context is idle, and all of them are valid and fit. */
static int el_check_drafts(el_context *ctx, const uint32_t *tokens, size_t count,
    const uint32_t *drafts, uint32_t n_drafts)
{
    if (!n_drafts) {
        return EL_API(feed)(ctx, tokens, count);
    }
    const uint32_t rows = (uint32_t)count + n_drafts;
    el_drop_drafts(ctx);
    for (uint32_t row = 0; row < rows; row++) {
        ctx->ahead.tokens[row] = row < count ? tokens[row] : drafts[row - count];
    }
    el_job *job = el_open_job(ctx, el_advance_check, 0);
    job->pass.tokens = ctx->ahead.tokens;
    job->pass.end_row = rows;
    job->remaining = n_drafts;
    const int status = el_finish(ctx, EDGELLM_OK);
    if (status) {
        return status;
    }
    ctx->ahead.passes++;
    ctx->ahead.rows = rows;
    ctx->ahead.cursor = ctx->cursor;
    while (ctx->ahead.fed < count) {
        el_pass_row(ctx);
    }
    return el_show_row(ctx);
}

#endif
