/* SPDX-License-Identifier: MIT */
/* Generates an answer to the export's schema, and fills its struct. */
#ifndef EL_ANSWER_H
#define EL_ANSWER_H

#include "el_choose.h"
#include "el_json.h"
#include "el_probability.h"

#include EL_ANSWER_READER /* el_read_answer, generated from the schema */

#define EL_UNFED_TOKENS 16u

/* An answer on its way. It takes many jobs, so it lives in the state arena. */
typedef struct {
    el_choice choice;
    int (*advance)(el_context *ctx, el_job *job); /* in slices: that of the job under way */
    EL_API(answer) *answer;
    const edgellm_sampler *sampler;
    edgellm_token_callback callback;
    void *user;
    edgellm_sampler own_sampler;
    uint32_t has_chosen, n_tokens, size;
    /* Tokens wait here until a choice needs the model, so forced text runs as prefill. */
    uint32_t n_unfed, unfed[EL_UNFED_TOKENS];
#ifdef EL_GRAMMAR_SPACED
    uint8_t in_string, is_escaped;
#endif
    el_spot spot;
} el_draft;

EL_STATIC_ASSERT(the_draft_fits, sizeof(el_draft) <= EL_SCHEMA_STATE_BYTES);

static inline el_draft *el_draft_of(const el_context *ctx)
{
    const el_address at = EL_SCHEMA_STATE_AT;
    return (el_draft *)(void *)(ctx->arenas[(at & 15u) - EL_SCRATCH] + (at & ~15u));
}

static int el_advance_own_choice(el_context *ctx, el_job *job)
{
    return el_advance_choice(ctx, job, &el_draft_of(ctx)->choice);
}

/* Writes JSON until that needs the model. Then it has begun a job, and returns EDGELLM_PENDING. */
static int el_write_json(el_context *ctx, el_draft *draft)
{
    const el_grammar *grammar = (const el_grammar *)(const void *)(ctx->weights + EL_SCHEMA_AT);
    EL_API(answer) *answer = draft->answer;
    for (; !el_is_over(grammar, &draft->spot); draft->has_chosen = 0, draft->n_tokens++) {
        el_token token = draft->has_chosen
                             ? el_find_token(&draft->choice.options, draft->choice.id)
                             : el_forced_token(grammar, &draft->spot);
        if (draft->n_unfed == EL_UNFED_TOKENS && !el_has_choice_left(grammar, &draft->spot)) {
            draft->n_unfed = 0;
        }
        if (draft->n_unfed && (!token || draft->n_unfed == EL_UNFED_TOKENS)) {
            const int status = EL_API(begin_feed)(ctx, draft->unfed, draft->n_unfed);
            draft->n_unfed = 0;
            return status ? status : EDGELLM_PENDING;
        }
        if (!token) {
            const el_options options = el_options_at(grammar, &draft->spot);
            const int status = el_begin_choice(ctx, draft->sampler, options, &draft->choice);
            el_job_of(ctx)->advance = el_advance_own_choice;
            draft->has_chosen = 1;
            return status ? status : EDGELLM_PENDING;
        }
        if (draft->has_chosen) {
            const int32_t logprob = draft->choice.logprob;
            answer->logprob = el_max(answer->logprob, -INT32_MAX - logprob) + logprob;
        }
        if (el_token_kind(token) == EL_TOKEN_STOP) {
            break;
        }
        if (draft->callback && draft->callback(draft->user, el_token_id(token))) {
            return EDGELLM_ERROR_EMPTY;
        }
        draft->unfed[draft->n_unfed++] = el_token_id(token);
        el_walk(grammar, &draft->spot, el_token_text(token), el_token_size(token));
        for (uint32_t i = 0; i < el_token_size(token); i++) {
#ifdef EL_GRAMMAR_SPACED /* the model sees its white space, and the application does not */
            const uint8_t byte = el_token_text(token)[i];
            draft->in_string ^= (uint8_t)(byte == '"' && !draft->is_escaped);
            draft->is_escaped = (uint8_t)(byte == '\\' && !draft->is_escaped);
            if (byte <= ' ' && !draft->in_string) {
                continue;
            }
#endif
            answer->json[draft->size++] = (char)el_token_text(token)[i];
        }
    }
    el_read_answer(grammar, answer);
    return EDGELLM_OK;
}

static void el_clear_answer(EL_API(answer) *answer)
{
    for (size_t i = 0; i < sizeof *answer; i++) {
        ((unsigned char *)answer)[i] = 0;
    }
}

static int el_open_draft(el_context *ctx, const edgellm_sampler *sampler, EL_API(answer) *answer)
{
    const int status =
        answer && el_is_sampler(sampler) ? el_check_fed(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        el_draft *draft = el_draft_of(ctx);
        el_clear_answer(answer);
        draft->advance = NULL;
        draft->answer = answer;
        draft->sampler = sampler;
        draft->callback = NULL;
        draft->has_chosen = draft->n_tokens = draft->size = draft->n_unfed = 0;
#ifdef EL_GRAMMAR_SPACED
        draft->in_string = draft->is_escaped = 0;
#endif
        draft->spot = el_spot_at(0);
    }
    return status;
}

static int el_close_draft(const el_context *ctx, EL_API(answer) *answer, int status)
{
    if (status < 0) {
        el_clear_answer(answer);
        answer->logprob = -INT32_MAX;
    }
    answer->confidence = el_probability(ctx, (uint32_t)-answer->logprob);
    return status;
}

/* The context is idle between its jobs, so the callback may use it. */
int EL_API(generate_answer)(el_context *ctx, const edgellm_sampler *sampler,
    EL_API(answer) *answer, edgellm_token_callback callback, void *user)
{
    int status = el_open_draft(ctx, sampler, answer);
    if (status) {
        return status;
    }
    el_draft *draft = el_draft_of(ctx);
    draft->callback = callback;
    draft->user = user;
    while (!status && (status = el_write_json(ctx, draft)) == EDGELLM_PENDING) {
#ifdef EL_AHEAD_HEADER
        const el_job *job = el_job_of(ctx);
        if (job->advance == el_advance_feed) { /* it has not run yet, so this can take its place */
            ctx->busy = EL_IDLE;
            status = EL_API(feed_ahead)(ctx, job->pass.tokens, job->remaining, sampler);
            continue;
        }
#endif
        status = EL_API(step)(ctx, EL_UNLIMITED);
    }
    return el_close_draft(ctx, answer, status) ? status : (int)draft->n_tokens;
}

/* One job that runs all of an answer's jobs in turn. */
static int el_advance_answer(el_context *ctx, el_job *job)
{
    el_draft *draft = el_draft_of(ctx);
    int status = EDGELLM_PENDING;
    while (status == EDGELLM_PENDING) {
        if (draft->advance && !draft->advance(ctx, job)) {
            return 0;
        }
        ctx->busy = EL_IDLE;
        status = EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : el_write_json(ctx, draft);
        ctx->busy = EL_RUNNING;
        draft->advance = job->advance;
        job->advance = el_advance_answer;
    }
    job->result = el_close_draft(ctx, draft->answer, status);
    return 1;
}

int EL_API(begin_answer)(el_context *ctx, const edgellm_sampler *sampler, EL_API(answer) *answer)
{
    const int status = el_open_draft(ctx, sampler, answer);
    if (!status) {
        el_draft *draft = el_draft_of(ctx);
        if (sampler) {
            draft->own_sampler = *sampler;
            draft->sampler = &draft->own_sampler;
        }
        el_open_job(ctx, el_advance_answer, 0);
    }
    return status;
}

#endif
