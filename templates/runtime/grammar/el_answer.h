/* SPDX-License-Identifier: MIT */
/* Generates an answer to the export's schema, and fills its struct. */
#ifndef EL_ANSWER_H
#define EL_ANSWER_H

#include "el_choose.h"
#include "el_json.h"

#include EL_ANSWER_READER /* el_read_answer, generated from the schema */

#define EL_UNFED_TOKENS 16u

/* Tokens wait here until a choice needs the model, so forced text runs as prefill. */
typedef struct {
    uint32_t ids[EL_UNFED_TOKENS];
    uint32_t count;
} el_unfed;

static int el_catch_up(el_context *ctx, el_unfed *unfed)
{
    const uint32_t count = unfed->count;
    unfed->count = 0;
    return EL_API(feed)(ctx, unfed->ids, count);
}

/* Writes the JSON and its log-probability. Returns how many tokens it has, or a negative code. */
static int el_write_json(el_context *ctx, const edgellm_sampler *sampler, EL_API(answer) *answer,
    edgellm_token_callback callback, void *user)
{
    const el_grammar *grammar = (const el_grammar *)(const void *)(ctx->weights + EL_SCHEMA_AT);
    el_spot spot = el_spot_at(0);
    el_unfed unfed;
    char *out = answer->json;
    int count = 0;
    for (unfed.count = 0; !el_is_over(grammar, &spot); count++) {
        el_token token = el_forced_token(grammar, &spot);
        if (unfed.count == EL_UNFED_TOKENS && !el_has_choice_left(grammar, &spot)) {
            unfed.count = 0;
        }
        if (!token || unfed.count == EL_UNFED_TOKENS) {
            const int status = el_catch_up(ctx, &unfed);
            if (status) {
                return status;
            }
        }
        if (!token) {
            int32_t logprob;
            token = el_choose(ctx, sampler, el_options_at(grammar, &spot), &logprob);
            EL_IF_GPU(ctx, if (ctx->gpu->failure) return EDGELLM_ERROR_GPU);
            if (!token) {
                return EDGELLM_ERROR_SCRATCH;
            }
            answer->logprob = el_max(answer->logprob, -INT32_MAX - logprob) + logprob;
        }
        if (el_token_kind(token) == EL_TOKEN_STOP) {
            break;
        }
        if (callback && callback(user, el_token_id(token))) {
            return EDGELLM_ERROR_EMPTY;
        }
        unfed.ids[unfed.count++] = el_token_id(token);
        el_walk(grammar, &spot, el_token_text(token), el_token_size(token));
        for (uint32_t i = 0; i < el_token_size(token); i++) {
            *out++ = (char)el_token_text(token)[i];
        }
    }
    el_read_answer(grammar, answer);
    return count;
}

static void el_clear_answer(EL_API(answer) *answer)
{
    for (size_t i = 0; i < sizeof *answer; i++) {
        ((unsigned char *)answer)[i] = 0;
    }
}

static uint32_t el_probability(const el_context *ctx, int32_t logprob)
{
    const int16_t *exp2 = (const int16_t *)(const void *)(ctx->weights + el_head.exp2);
    const uint32_t nats = el_least((uint32_t)-logprob, 16u * EDGELLM_ONE);
    const uint32_t bits = (uint32_t)(((uint64_t)nats * EL_LOG2_E) >> 31);
    return (uint32_t)el_lookup(exp2, bits & 65535u) << 1 >> (bits >> 16);
}

int EL_API(generate_answer)(el_context *ctx, const edgellm_sampler *sampler,
    EL_API(answer) *answer, edgellm_token_callback callback, void *user)
{
    int result = answer && el_is_sampler(sampler) ? el_check_fed(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (result < 0) {
        return result;
    }
    el_clear_answer(answer);
    result = el_write_json(ctx, sampler, answer, callback, user);
    if (result < 0) {
        el_clear_answer(answer);
        answer->logprob = -INT32_MAX;
    }
    answer->confidence = el_probability(ctx, answer->logprob);
    return result;
}

#endif
