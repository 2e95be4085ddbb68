/* SPDX-License-Identifier: MIT */
/* What a pass has computed beyond the position, and the way back from it.
 *
 * A pass may end with drafts: guesses of the tokens to come. Its rows wait in the state arena, and
 * feeding a token that was guessed only moves on to its row. Nothing here knows how tokens are
 * chosen, so a draft cannot change them.
 *
 * A wrong guess leaves entries beyond the position in the caches, where no query reads. A ring has
 * room for a whole chunk beyond its window. Only a step with fixed state must be undone.
 */
#include "el_job.h" /* which ends by including this file */

#ifndef EL_AHEAD_H
#define EL_AHEAD_H

/* What undoing a step needs: its state from before the pass, and its inputs for each row. */
typedef struct {
    uint32_t step;
    el_address live, aside;
    uint32_t bytes, bytes_per_row;
} el_undo;

static const el_undo el_undos[] = {EL_AHEAD_UNDOS{UINT32_MAX, 0, 0, 0, 0}}; /* by step */
static const el_ahead_rows el_rows_ahead = {
    {EL_AHEAD_HIDDEN}, {EL_AHEAD_INPUTS}, {EL_AHEAD_LOGITS}};

/* Within the arenas, or within the GPU's copy of them. */
static void el_copy_within(const el_context *ctx, void *to, const void *from, size_t size)
{
    (void)ctx;
    EL_IF_GPU(ctx, ctx->gpu->copy(ctx->gpu, to, from, size); return);
#ifdef __GNUC__
    __builtin_memcpy(to, from, size);
#else
    for (size_t i = 0; i < size / 4u; i++) {
        ((uint32_t *)to)[i] = ((const uint32_t *)from)[i];
    }
#endif
}

/* Copies one step's parts aside, or back. Returns the next step's. */
static const el_undo *el_copy_undos(const el_context *ctx, const el_pass *pass,
    const el_undo *undo, int back)
{
    for (const uint32_t step = undo->step; undo->step == step; undo++) {
        void *live = el_memory(pass, undo->live), *aside = el_memory(pass, undo->aside);
        el_copy_within(ctx, back ? live : aside, back ? aside : live,
            undo->bytes + (size_t)undo->bytes_per_row * pass->end_row);
    }
    return undo;
}

/* It is no part of a job that an observer sees. */
static void el_repeat_step(const el_context *ctx, el_job *job)
{
    const el_step *step = &job->steps[job->step];
    EL_IF_GPU(ctx, ctx->gpu->run(ctx->gpu, &job->pass, job->step, job->step + 1u); return);
    el_run_in_pieces(ctx, job);
    if (step->op->finish) {
        step->op->finish(step->params, &job->pass);
    }
}

/* Forgets the rows beyond the position. Each step with fixed state runs again for the others. */
static void el_drop_drafts(el_context *ctx)
{
    if (ctx->ahead.fed < ctx->ahead.rows && el_undos[0].step != UINT32_MAX) {
        el_job job;
        el_claim_scratch(ctx);
        el_open_pass(ctx, &job.pass);
        job.pass.position = ctx->position - ctx->ahead.fed;
        job.pass.cursor = ctx->ahead.cursor;
        job.pass.end_row = ctx->ahead.fed;
        job.steps = el_steps;
        job.unit = 0;
        job.budget = EL_UNLIMITED;
        for (const el_undo *undo = el_undos; undo->step != UINT32_MAX;) {
            job.step = undo->step;
            undo = el_copy_undos(ctx, &job.pass, undo, 1);
            el_repeat_step(ctx, &job);
        }
    }
    ctx->ahead.rows = ctx->ahead.fed = ctx->ahead.has_logits = 0;
}

/* After any change to the sequence that the drafts have not followed. */
static inline void el_forget_ahead(el_context *ctx)
{
    ctx->ahead.rows = ctx->ahead.fed = ctx->ahead.has_logits = ctx->match.is_known = 0;
}

/* A new sequence also forgets how well the last one's drafts did. */
static inline void el_start_ahead(el_context *ctx)
{
    el_forget_ahead(ctx);
    ctx->match.has_copied = 0;
    for (size_t i = 0; i < sizeof ctx->match.surprises / sizeof(int32_t); i++) {
        ctx->match.surprises[i] = 0;
    }
}

static inline int32_t *el_logits_ahead(const el_context *ctx, const el_pass *pass)
{
    return el_row(pass, &el_rows_ahead.logits, ctx->ahead.fed - (ctx->ahead.fed != 0u));
}

/* A draw may look at the logits twice. It keeps them in that row, so that the head runs once. */
enum { EL_ONE_LOOK, EL_KEEPS_LOGITS, EL_KEPT_LOGITS };

#endif
