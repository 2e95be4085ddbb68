/* SPDX-License-Identifier: MIT */
/* Sampling with biases, penalties, a mask and min-p, as edgellm/simulator/sampling.py defines it.
 *
 * A sink of its own stands before the sampler's. It changes each segment of logits, and hands on
 * the runs of tokens that may be drawn. A GPU's logits come to the processor for that.
 */
#ifndef EL_STEER_H
#define EL_STEER_H

#include "el_rewind.h"
#include "el_sample.h"

#define EL_MOST_LOGIT (1 << 30)
#define EL_MOST_PENALTY (2 * EDGELLM_ONE)

enum { EL_FIRST_PASS, EL_LATER_PASS, EL_READ_DRAWN };

typedef struct {
    uint32_t token; /* first: the sampler's state points here, which is how the sink finds this */
    uint32_t stage, repetition_penalty;
    uint64_t least_weight; /* min-p's, where it keeps more than the sampler's candidates */
    const el_context *ctx;
    const edgellm_steering *steering;
    const el_sink *sampler;
    edgellm_token_value *logprobs; /* they hold logits until the total is known */
    uint32_t n_logprobs, n_found;
    el_lse_buckets plain; /* of the model's own logits */
} el_steered;

static inline el_steered *el_steered_of(const el_job *job)
{
    return (el_steered *)(void *)((const el_sample_state *)el_reduction_state(job))->token;
}

static inline int32_t el_nudged(int32_t logit, int32_t amount)
{
    return (int32_t)el_clamp64((int64_t)logit + amount, -EL_MOST_LOGIT, EL_MOST_LOGIT);
}

/* `count` is at most EL_PENALTY_BLOCK. */
static void el_penalise_block(const el_steered *s, uint32_t first, uint32_t count, int32_t *logits)
{
    const uint32_t end = s->ctx->position, *history = el_history(s->ctx);
    const uint32_t from = el_least(s->steering->penalise_from, end);
    const uint32_t length = el_least(el_least(end - from, end - EL_PREFIX_TOKENS), EL_CONTEXT);
    uint32_t seen[EL_PENALTY_BLOCK / 32u] = {0};
    for (uint32_t at = end - length; at != end; at++) {
        const uint32_t i = history[at % EL_CONTEXT] - first;
        if (i < count) {
            if (!(seen[i / 32u] >> i % 32u & 1u)) {
                logits[i] = el_nudged(logits[i], -s->steering->presence_penalty);
            }
            seen[i / 32u] |= 1u << i % 32u;
            logits[i] = el_nudged(logits[i], -s->steering->frequency_penalty);
        }
    }
}

static void el_change_logits(const el_steered *s, uint32_t first, uint32_t count, int32_t *logits)
{
    const edgellm_steering *steering = s->steering;
    if (s->repetition_penalty) {
        el_penalise(s->ctx->recent, s->repetition_penalty, first, count, logits);
    }
    for (uint32_t i = 0; i < steering->n_biases; i++) {
        const uint32_t index = steering->biases[i].token - first;
        if (index < count) {
            logits[index] = el_nudged(logits[index], steering->biases[i].value);
        }
    }
    if (steering->presence_penalty || steering->frequency_penalty) {
        for (uint32_t i = 0; i < count; i += EL_PENALTY_BLOCK) {
            el_penalise_block(s, first + i, el_least(count - i, EL_PENALTY_BLOCK), logits + i);
        }
    }
}

/* Keeps the best tokens after the first entry, which is for the drawn one. */
static void el_rank_plain(el_steered *s, uint32_t first, uint32_t count, const int32_t *logits)
{
    edgellm_token_value *best = s->logprobs + 1;
    const uint32_t room = s->n_logprobs - 1u;
    const int is_counted = el_count_many_logits(&s->plain, logits, count);
    for (uint32_t i = 0; i < count && (room || !is_counted); i++) {
        if (!is_counted) {
            el_count_logit(&s->plain, logits[i]);
        } else if (s->n_found == room &&
                   (i = el_next_above(logits, i, count, best[room - 1u].value)) == count) {
            break;
        }
        if (room && first + i < EL_TOKEN_COUNT &&
            (s->n_found < room || logits[i] > best[room - 1u].value)) {
            uint32_t at = s->n_found < room ? s->n_found++ : room - 1u;
            for (; at && logits[i] > best[at - 1u].value; at--) {
                best[at] = best[at - 1u];
            }
            best[at].token = first + i;
            best[at].value = logits[i];
        }
    }
}

static inline int el_may_draw(const el_steered *s, const el_sample_state *state, uint32_t token,
    int32_t logit)
{
    const uint32_t *allowed = s->steering->allowed;
    return (!allowed || (allowed[token / 32u] >> token % 32u & 1u)) &&
           (!s->least_weight ||
               el_logit_weight(&state->buckets, logit, EL_DEPTH) >= s->least_weight);
}

static void el_take_steered(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    const el_sample_state *state = (const el_sample_state *)el_reduction_state(job);
    el_steered *s = el_steered_of(job);
    if (s->stage == EL_READ_DRAWN) {
        s->logprobs[0].value = logits[0];
        return;
    }
    if (s->stage == EL_FIRST_PASS && s->n_logprobs) {
        el_rank_plain(s, first, count, logits);
    }
    count = el_least(count, EL_TOKEN_COUNT - el_least(first, EL_TOKEN_COUNT)); /* no spare rows */
    el_change_logits(s, first, count, logits);
    for (uint32_t start = 0; start < count && job->end_id;) {
        uint32_t end = s->steering->allowed || s->least_weight ? start : count;
        while (end < count && el_may_draw(s, state, first + end, logits[end])) {
            end++;
        }
        if (end > start) {
            s->sampler->take(job, first + start, end - start, logits + start);
        }
        start = end + 1u;
    }
}

/* Min-p nearly always ends among the candidates, and is then a top-k. Returns nonzero if it does
 * not, so that the buckets must be filled again. */
static int el_apply_min_p(el_steered *s, el_sample_state *state)
{
    const uint64_t least =
        (el_logit_weight(&state->buckets, state->best[0].logit, EL_DEPTH) >> 16) *
        s->steering->min_p;
    uint32_t kept = 1;
    while (kept < state->count &&
           el_logit_weight(&state->buckets, state->best[kept].logit, EL_DEPTH) >= least) {
        kept++;
    }
    if (kept < EDGELLM_MAX_TOP_K || state->sampler.top_k) {
        state->count = state->sampler.top_k = kept;
        return 0;
    }
    for (uint32_t i = 0; i < 32u; i++) {
        state->buckets.sums[i] = 0;
    }
    state->count = 0;
    s->least_weight = least;
    return 1;
}

static int el_end_steered(el_job *job)
{
    el_sample_state *state = (el_sample_state *)el_reduction_state(job);
    el_steered *s = el_steered_of(job);
    const el_sink *const own = job->sink;
    if (s->stage == EL_READ_DRAWN) {
        for (uint32_t i = 0; i < s->n_logprobs; i++) {
            s->logprobs[i].value = el_log_share(&s->plain, s->logprobs[i].value);
        }
        return 0;
    }
    if (s->stage == EL_FIRST_PASS) {
        s->stage = EL_LATER_PASS;
        job->end_id = EL_TOKEN_COUNT;
        if (s->steering->min_p && s->sampler->take != el_take_greedy && el_apply_min_p(s, state)) {
            return 1;
        }
    }
    job->sink = s->sampler;
    const int again = s->sampler->done(job);
    s->sampler = job->sink;
    job->sink = own;
    if (!again && s->n_logprobs) { /* one more tile gives the drawn token's own logit */
        s->stage = EL_READ_DRAWN;
        s->logprobs[0].token = job->first_id = job->next_id = s->token;
        job->end_id = s->token + 1u;
        return 1;
    }
    return again;
}

static inline int el_is_nudge(int32_t penalty)
{
    return penalty >= -EL_MOST_PENALTY && penalty <= EL_MOST_PENALTY;
}

static int el_check_steering(const edgellm_steering *steering)
{
    uint32_t token = 0;
    while (steering->allowed && token < EL_TOKEN_COUNT &&
           !(steering->allowed[token / 32u] >> token % 32u & 1u)) {
        token++;
    }
    if (token == EL_TOKEN_COUNT || steering->min_p > EDGELLM_ONE ||
        !el_is_nudge(steering->presence_penalty) || !el_is_nudge(steering->frequency_penalty) ||
        (steering->n_biases && !steering->biases)) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    for (uint32_t i = 0; i < steering->n_biases; i++) {
        if (steering->biases[i].token >= EL_VOCAB_SIZE) {
            return EDGELLM_ERROR_TOKEN;
        }
    }
    return EDGELLM_OK;
}

int EL_API(sample_steered)(el_context *ctx, const edgellm_sampler *sampler,
    const edgellm_steering *steering, uint32_t *token, edgellm_token_value *logprobs,
    uint32_t n_logprobs)
{
    static const el_sink sink = {el_take_steered, el_end_steered};
    static const edgellm_steering none = {0, 0, 0, 0, NULL, 0, NULL};
    el_steered s;
    s.steering = steering = steering ? steering : &none;
    int status = token && (logprobs || !n_logprobs) && n_logprobs <= EL_TOKEN_COUNT + 1u
                     ? el_check_steering(steering)
                     : EDGELLM_ERROR_ARGUMENT;
    status = status ? status : EL_API(begin_sample)(ctx, sampler, &s.token);
    if (status) {
        return status;
    }
    if (n_logprobs || steering->min_p || steering->presence_penalty ||
        steering->frequency_penalty || steering->n_biases || steering->allowed) {
        el_job *job = el_job_of(ctx);
        s.stage = EL_FIRST_PASS;
        s.repetition_penalty = job->penalty;
        s.least_weight = 0;
        s.ctx = ctx;
        s.sampler = job->sink;
        s.logprobs = logprobs;
        s.n_logprobs = n_logprobs;
        s.n_found = 0;
        el_open_buckets(&s.plain, el_constant(&job->pass, el_head.exp2), EDGELLM_ONE);
        job->sink = &sink;
        job->penalty = 0;
        job->end_id = EL_VOCAB_SIZE;
    }
    status = el_finish(ctx, status);
    if (!status) {
        *token = s.token;
    }
    return status;
}

#endif
