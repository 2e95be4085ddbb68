/* SPDX-License-Identifier: MIT */
/* This model as the drafter of a larger one. edgellm/device/drafter.py does the same. */
#ifndef EL_DRAFTER_H
#define EL_DRAFTER_H

#include "el_match.h"
#include "el_steer.h"

#define EL_MOST_DRAFTER_COST (EDGELLM_ONE / 5u)
#define EL_ANY_CONFIDENCE 4u /* the kind of a draft that has yet to be drawn */

/* The kinds part at probabilities of about 0.2, 0.45 and 0.8. */
static inline uint32_t el_confidence_kind(int32_t logprob)
{
    return (uint32_t)((logprob > -105000) + (logprob > -52000) + (logprob > -15000));
}

static inline uint32_t el_draft_chance(const edgellm_drafter *drafter, uint32_t kind)
{
    static const uint8_t percents[] = {22, 38, 70, 95, 60};
    return (uint32_t)((int32_t)(percents[kind] * 655u) + drafter->surprises[kind]);
}

static void el_judge_guesses(edgellm_drafter *drafter, const edgellm_sequence *sequence)
{
    const uint32_t since = sequence->end - drafter->guessed_at;
    int is_right = since <= sequence->count;
    for (uint32_t i = 0; is_right && i < el_least(drafter->n_guesses, since); i++) {
        const uint32_t kinds[] = {drafter->kinds[i], EL_ANY_CONFIDENCE};
        is_right = drafter->guesses[i] == el_token_at(sequence, drafter->guessed_at + i);
        for (uint32_t k = 0; k < 2u; k++) {
            el_learn(&drafter->surprises[kinds[k]], el_draft_chance(drafter, kinds[k]), is_right);
        }
    }
    if (!drafter->n_guesses) { /* so that a drafter which has stopped tries again */
        drafter->surprises[EL_ANY_CONFIDENCE] -= drafter->surprises[EL_ANY_CONFIDENCE] / 128;
    }
    drafter->n_guesses = 0;
    drafter->guessed_at = sequence->end;
}

/* Gives the context the sequence's tokens after its own prefix, and logits. */
static int el_catch_up(el_context *ctx, const edgellm_sequence *sequence)
{
    const uint32_t total = sequence->end - sequence->start, lost = total - sequence->count;
    uint32_t own = ctx->position - EL_PREFIX_TOKENS;
    uint32_t shared = own - el_least(own, EL_CONTEXT);
    if (!EL_REWIND && total > EL_CONTEXT - EL_PREFIX_TOKENS) {
        return EDGELLM_ERROR_FULL;
    }
    shared = el_least(shared > lost ? shared : lost, el_least(own, total - 1u));
    while (shared < el_least(own, total - 1u) &&
           el_history(ctx)[(EL_PREFIX_TOKENS + shared) % EL_CONTEXT] ==
               el_token_at(sequence, sequence->start + shared)) {
        shared++;
    }
    int status = EDGELLM_OK;
    if (shared < own) {
        own = EL_REWINDS ? shared : 0u;
        status = EL_REWINDS ? EL_API(rewind)(ctx, EL_PREFIX_TOKENS + own) : EL_API(reset)(ctx);
    }
    for (status = own < lost ? EDGELLM_ERROR_FULL : status; !status && own < total;) {
        const uint32_t at = (sequence->start + own) % sequence->size;
        const uint32_t count = el_least(total - own, sequence->size - at);
        status = EL_API(feed)(ctx, sequence->ring + at, count);
        own += count;
    }
    return status;
}

/* Any error only ends the drafts. */
static uint32_t el_draft_as_model(edgellm_drafter *drafter, const edgellm_draft_request *request,
    uint32_t *drafts, uint32_t most)
{
    el_context *ctx = (el_context *)drafter->user;
    const uint64_t share = (uint64_t)EL_WEIGHTS_SIZE * EDGELLM_ONE / request->weights_size;
    const uint32_t own_cost = share < EL_MOST_DRAFTER_COST ? (uint32_t)share : EL_MOST_DRAFTER_COST;
    el_bet bet = el_no_bet(request->row_cost);
    uint32_t count = 0, is_saved = 0;
    el_judge_guesses(drafter, &request->sequence);
    for (; count < el_least(most, EDGELLM_MAX_DRAFTS); count++) {
        const uint32_t hope = el_draft_chance(drafter, EL_ANY_CONFIDENCE);
        edgellm_token_value drawn = {0, 0};
        if (!el_pays(&bet, hope, own_cost)) {
            break;
        }
        if (count && !EL_REWINDS && !is_saved) {
            if (EL_API(save)(ctx, drafter->snapshot, EL_SNAPSHOT_SIZE)) {
                break;
            }
            is_saved = 1;
        }
        if ((count ? EL_API(feed)(ctx, drafts + count - 1u, 1)
                   : el_catch_up(ctx, &request->sequence)) ||
            EL_API(sample_steered)(ctx, request->sampler, NULL, drafts + count, &drawn, 1)) {
            break;
        }
        const uint32_t kind = el_confidence_kind(drawn.value);
        drafter->guesses[count] = drafts[count];
        drafter->kinds[drafter->n_guesses++] = (uint8_t)kind;
        bet.cost += own_cost;
        if (EL_API(is_stop)(drafts[count]) || !el_pays(&bet, el_draft_chance(drafter, kind), 0)) {
            break;
        }
        el_raise_bet(&bet, el_draft_chance(drafter, kind));
    }
    if (is_saved) {
        (void)EL_API(restore)(ctx, drafter->snapshot, EL_SNAPSHOT_SIZE);
    }
    return count;
}

int EL_API(as_drafter)(el_context *ctx, edgellm_drafter *drafter, void *snapshot, size_t size)
{
    int status = drafter ? el_check_idle(ctx) : EDGELLM_ERROR_ARGUMENT;
    status = status || EL_REWINDS ? status : el_check_memory(snapshot, size, EL_SNAPSHOT_SIZE);
    if (status) {
        return status;
    }
    for (size_t i = 0; i < sizeof *drafter; i++) {
        ((unsigned char *)drafter)[i] = 0;
    }
    drafter->draft = el_draft_as_model;
    drafter->user = ctx;
    drafter->vocabulary_id = EL_VOCABULARY_ID;
    drafter->snapshot = snapshot;
    return EDGELLM_OK;
}

#endif
