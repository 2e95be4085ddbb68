/* SPDX-License-Identifier: MIT */
/* Speculation's entry points. el_ahead.h explains why it changes no result. */
#ifndef EL_SPECULATE_H
#define EL_SPECULATE_H

#include "el_check.h"
#include "el_drafter.h"

#define EL_SURE_MATCH (EDGELLM_ONE * 5u / 8u) /* its drafts are free, so they go before a model's */

static int el_check_feed(const el_context *ctx, const uint32_t *tokens, size_t count)
{
    int status = el_check_idle(ctx);
    status = status ? status : el_check_tokens(tokens, count);
    return status || EL_REWIND || count <= EL_CONTEXT - ctx->position ? status : EDGELLM_ERROR_FULL;
}

static edgellm_sequence el_sequence_to(const el_context *ctx, uint32_t end)
{
    const edgellm_sequence sequence = {el_history(ctx), EL_CONTEXT, EL_PREFIX_TOKENS, end,
        el_least(end - EL_PREFIX_TOKENS, EL_CONTEXT)};
    return sequence;
}

static uint32_t el_row_cost(const el_context *ctx)
{
    EL_IF_GPU(ctx, if (!ctx->ahead.row_cost) return ctx->gpu->row_cost);
    return ctx->ahead.row_cost ? ctx->ahead.row_cost : EL_ROW_COST;
}

static uint32_t el_make_drafts(const el_context *ctx, uint32_t end, const edgellm_sampler *sampler,
    uint32_t *drafts, uint32_t most)
{
    const edgellm_draft_request request = {
        el_sequence_to(ctx, end), sampler, el_row_cost(ctx), EL_WEIGHTS_SIZE};
    edgellm_drafter *drafter = ctx->ahead.drafter;
    uint32_t count = 0, valid = 0;
    if (most && drafter && el_next_match_chance(ctx, 0) < EL_SURE_MATCH) {
        count = el_least(drafter->draft(drafter, &request, drafts, most), most);
    }
    count = count ? count : el_draft_match(ctx, &request.sequence, request.row_cost, drafts, most);
    while (valid < count && drafts[valid] < EL_VOCAB_SIZE && !EL_API(is_stop)(drafts[valid])) {
        valid++;
    }
    return valid;
}

int EL_API(feed_ahead)(el_context *ctx, const uint32_t *tokens, size_t count,
    const edgellm_sampler *sampler)
{
    uint32_t drafts[EL_AHEAD_ROWS];
    int status = el_is_sampler(sampler) ? el_check_feed(ctx, tokens, count) : EDGELLM_ERROR_ARGUMENT;
    if (status || !count) {
        return status;
    }
    if (!ctx->ahead.max_drafts || count > EL_AHEAD_ROWS) {
        return EL_API(feed)(ctx, tokens, count);
    }
    const uint32_t end = ctx->position + (uint32_t)count;
    for (uint32_t at = ctx->position; at != end;) {
        el_history(ctx)[at % EL_CONTEXT] = tokens[at - ctx->position];
        const edgellm_sequence sequence = el_sequence_to(ctx, ++at);
        el_follow_match(ctx, &sequence);
    }
    const size_t guessed = el_pass_guessed(ctx, tokens, count), left = count - guessed;
    if (!left) {
        return el_show_row(ctx);
    }
    const uint32_t most = el_least(el_room_for_drafts(ctx, left), ctx->ahead.max_drafts);
    ctx->busy = EL_RUNNING; /* a drafter must leave this context alone */
    const uint32_t n_drafts = el_make_drafts(ctx, end, sampler, drafts, most);
    ctx->busy = EL_IDLE;
    status = el_check_drafts(ctx, tokens + guessed, left, drafts, n_drafts);
    ctx->match.is_known = !status;
    return status;
}

int EL_API(feed_drafts)(el_context *ctx, const uint32_t *tokens, size_t count,
    const uint32_t *drafts, size_t n_drafts)
{
    int status = el_check_feed(ctx, tokens, count);
    status = status ? status : el_check_tokens(drafts, n_drafts);
    if (status || !count) {
        return status;
    }
    const size_t guessed = el_pass_guessed(ctx, tokens, count), left = count - guessed;
    const uint32_t room = el_room_for_drafts(ctx, left);
    ctx->match.is_known = 0;
    return left ? el_check_drafts(ctx, tokens + guessed, left, drafts,
                      n_drafts < room ? (uint32_t)n_drafts : room)
                : el_show_row(ctx);
}

int EL_API(set_speculation)(el_context *ctx, uint32_t max_drafts, uint32_t row_cost)
{
    const int status = row_cost <= EDGELLM_ONE ? el_check_idle(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        ctx->ahead.max_drafts = el_least(max_drafts, EL_AHEAD_ROWS - 1u);
        ctx->ahead.row_cost = row_cost;
    }
    return status;
}

int EL_API(set_drafter)(el_context *ctx, edgellm_drafter *drafter)
{
    int status = el_check_idle(ctx);
    if (!status && drafter) {
        status = !drafter->draft || drafter->user == ctx       ? EDGELLM_ERROR_ARGUMENT
                 : drafter->vocabulary_id != EL_VOCABULARY_ID ? EDGELLM_ERROR_VOCABULARY
                                                              : EDGELLM_OK;
    }
    if (!status) {
        ctx->ahead.drafter = drafter;
    }
    return status;
}

int EL_API(speculation)(const el_context *ctx, edgellm_speculation *state)
{
    if (!ctx || !ctx->weights || !state) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    state->max_drafts = ctx->ahead.max_drafts;
    state->row_cost = el_row_cost(ctx);
    state->passes = ctx->ahead.passes;
    state->waiting = ctx->ahead.rows - ctx->ahead.fed;
    return EDGELLM_OK;
}

#endif
