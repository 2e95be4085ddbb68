/* SPDX-License-Identifier: MIT */
/* Seeded sampling from streamed logits.
 *
 * One pass keeps the best EDGELLM_MAX_TOP_K tokens and the weight of each bucket. A draw nearly
 * always lands on one of those tokens. If it does not, a second pass walks the rest in id order.
 */
#ifndef EL_SAMPLE_H
#define EL_SAMPLE_H

#include "el_compact.h"
#include "el_feed.h"
#include "el_largest.h"
#include "el_many_logits.h"
#include "el_stream.h"

typedef struct {
    int32_t logit;
    uint32_t token;
} el_candidate;

typedef struct {
    el_lse_buckets buckets;
    el_candidate best[EDGELLM_MAX_TOP_K]; /* in order; among equals the lower id is first */
    edgellm_sampler sampler;
    uint64_t draw; /* the weight that the walk must still pass */
    uint32_t *token;
    uint32_t count;  /* of `best` */
    uint32_t depths; /* the buckets that top-p keeps */
} el_sample_state;

EL_STATIC_ASSERT(sampling_fits, sizeof(el_sample_state) <= EL_REDUCTION_BYTES);

EL_HOT static void el_take_greedy(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    const int32_t largest = el_largest(logits, count);
    if (!state->count || largest > state->best[0].logit) {
        uint32_t i = 0;
        while (logits[i] != largest) {
            i++;
        }
        state->count = 1;
        state->best[0].logit = largest;
        state->best[0].token = first + i;
    }
}

static int el_end_sample(el_job *job)
{
    const el_sample_state *state = (const el_sample_state *)el_reduction_state(job);
    *state->token = state->best[0].token;
    return 0;
}

static void el_take_candidates(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    el_candidate *best = state->best;
    const uint32_t room = state->sampler.top_k ? state->sampler.top_k : EDGELLM_MAX_TOP_K;
    const int is_counted = el_count_many_logits(&state->buckets, logits, count);
    for (uint32_t i = 0; i < count; i++) {
        if (!is_counted) {
            el_count_logit(&state->buckets, logits[i]);
        } else if (state->count == room &&
                   (i = el_next_above(logits, i, count, best[room - 1u].logit)) == count) {
            break;
        }
        if (state->count < room || logits[i] > best[room - 1u].logit) {
            uint32_t at = state->count < room ? state->count++ : room - 1u;
            for (; at && logits[i] > best[at - 1u].logit; at--) {
                best[at] = best[at - 1u];
            }
            best[at].logit = logits[i];
            best[at].token = first + i;
        }
    }
}

/* Returns nonzero, and makes the token the answer, if the draw lands on it. */
static int el_lands_on(el_sample_state *state, el_candidate candidate)
{
    const uint64_t weight = el_logit_weight(&state->buckets, candidate.logit, state->depths);
    const int lands = state->draw < weight;
    state->draw -= weight;
    if (lands) {
        state->best[0] = candidate;
    }
    return lands;
}

static void el_take_rest(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    const el_candidate last = state->best[state->count - 1u];
    for (uint32_t i = 0; i < count; i++) {
        const el_candidate next = {logits[i], first + i};
        const int is_rest = next.logit < last.logit ||
                            (next.logit == last.logit && next.token > last.token);
        if (is_rest && el_lands_on(state, next)) {
            job->end_id = 0;
            return;
        }
    }
}

static inline uint32_t el_random(uint32_t seed, uint32_t position)
{
    uint32_t x = seed * 0x9E3779B1u + 0x7F4A7C15u;
    for (uint32_t round = 0; round < 4u; round++) {
        x = (x ^ (x >> 15)) * 0x85EBCA6Bu + (round == 1u ? position : 0u);
    }
    return x ^ (x >> 16);
}

/* The weight of the fewest candidates that reach `limit`, or of them all. */
static uint64_t el_leading_weight(const el_sample_state *state, uint64_t limit)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < state->count && sum < limit; i++) {
        sum += el_logit_weight(&state->buckets, state->best[i].logit, EL_DEPTH);
    }
    return sum;
}

EL_BEGIN_COMPACT

static int el_end_candidates(el_job *job)
{
    static const el_sink rest = {el_take_rest, el_end_sample};
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    const edgellm_sampler *sampler = &state->sampler;
    uint64_t total = sampler->top_k ? el_leading_weight(state, UINT64_MAX)
                                    : el_total_weight(&state->buckets);
    state->depths = EL_DEPTH;
    if (sampler->top_p && sampler->top_p < EDGELLM_ONE) {
        const uint64_t limit = (total >> 16) * sampler->top_p;
        total = el_leading_weight(state, limit);
        if (total < limit) { /* past the candidates, the nucleus grows by whole buckets */
            for (total = 0, state->depths = 0; total < limit; state->depths++) {
                total += el_bucket_weight(&state->buckets, state->depths);
            }
        }
    }
    const uint64_t random = el_random(sampler->seed, job->pass.position);
    state->draw = (total >> 32) * random + (((total & UINT32_MAX) * random) >> 32);
    for (uint32_t i = 0; i < state->count; i++) {
        if (el_lands_on(state, state->best[i])) {
            return el_end_sample(job);
        }
    }
    job->sink = &rest;
    return 1;
}

static inline int el_is_sampler(const edgellm_sampler *sampler)
{
    return !sampler || (sampler->top_k <= EDGELLM_MAX_TOP_K && sampler->top_p <= EDGELLM_ONE &&
                           el_is_penalty(sampler->repetition_penalty));
}

int EL_API(begin_sample)(el_context *ctx, const edgellm_sampler *sampler, uint32_t *token)
{
    static const el_sink greedy = {el_take_greedy, el_end_sample};
    static const el_sink random = {el_take_candidates, el_end_candidates};
    const int draws = sampler && sampler->temperature;
    if (!token || !el_is_sampler(sampler)) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    const int status = el_check_fed(ctx);
    if (!status) {
        el_job *job = el_open_head(ctx, draws ? &random : &greedy, 0, EL_TOKEN_COUNT);
        el_sample_state *state = (el_sample_state *)el_reduction_state(job);
        state->token = token;
        state->count = 0;
        if (sampler && sampler->repetition_penalty > EDGELLM_ONE) {
            job->penalty = sampler->repetition_penalty;
        }
        if (draws) {
            state->sampler = *sampler;
            EL_IF_AHEAD(job->second_look = EL_KEEPS_LOGITS);
            el_open_buckets(&state->buckets, el_constant(&job->pass, el_head.exp2),
                sampler->temperature);
        }
    }
    return status;
}

int EL_API(sample)(el_context *ctx, const edgellm_sampler *sampler, uint32_t *token)
{
    return el_finish(ctx, EL_API(begin_sample)(ctx, sampler, token));
}

int EL_API(is_stop)(uint32_t token)
{
    static const uint32_t stops[] = {EL_STOP_TOKENS UINT32_MAX};
    const uint32_t *stop = stops;
    while (*stop < token) {
        stop++;
    }
    return *stop == token && token != UINT32_MAX;
}

int EL_API(generate)(el_context *ctx, const edgellm_sampler *sampler, uint32_t max_tokens,
    edgellm_token_callback callback, void *user)
{
    int count = 0, status = el_check_fed(ctx), halt = 0;
    while (!status && !halt && (uint32_t)count < el_least(max_tokens, INT32_MAX)) {
        uint32_t token = 0;
        status = EL_API(sample)(ctx, sampler, &token);
        if (status || EL_API(is_stop)(token)) {
            break;
        }
        count++;
        halt = callback && callback(user, token);
#ifdef EL_AHEAD_HEADER
        status = EL_API(feed_ahead)(ctx, &token, 1, sampler);
#else
        status = EL_API(feed)(ctx, &token, 1);
#endif
    }
    return status ? status : count;
}

EL_END_COMPACT

#endif
