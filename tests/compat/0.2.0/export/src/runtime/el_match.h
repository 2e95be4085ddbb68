/* SPDX-License-Identifier: MIT */
/* Drafts from the sequence itself: what followed its latest tokens before. edgellm/simulator/drafts.py
 * does the same, and explains the numbers.
 */
#ifndef EL_MATCH_H
#define EL_MATCH_H

#include "el_config.h"
#include "el_math.h"

#define EL_LONGEST_MATCH 16u
#define EL_COPY_LENGTH 3u /* a match this long is a copy, which may go on after an edit */
#define EL_NEAR 12u
#define EL_MATCH_KINDS 12u

EL_STATIC_ASSERT(the_chances_fit, sizeof ((el_context *)0)->match.surprises >= 4u * EL_MATCH_KINDS);

/* A pass as it is being planned. Its unit of cost is a pass of one row. */
typedef struct {
    uint64_t row_cost, rows;
    uint64_t chance;       /* that every draft so far is right */
    uint64_t tokens, cost; /* expected */
} el_bet;

static inline el_bet el_no_bet(uint32_t row_cost)
{
    const el_bet bet = {row_cost, 1, EDGELLM_ONE, EDGELLM_ONE, EDGELLM_ONE};
    return bet;
}

/* The arithmetic of the first rows hides behind reading the weights. */
static inline uint64_t el_next_cost(const el_bet *bet)
{
    const uint64_t busy = el_least((uint32_t)(bet->rows * bet->row_cost), EDGELLM_ONE);
    const uint64_t seen = busy * busy >> 16;
    return bet->row_cost * (seen > bet->row_cost ? seen : bet->row_cost) >> 16;
}

/* Whether one more draft raises the tokens that the pass gives for its cost. */
static inline int el_pays(const el_bet *bet, uint32_t chance, uint32_t more_cost)
{
    return (bet->chance * chance >> 16) * bet->cost > (el_next_cost(bet) + more_cost) * bet->tokens;
}

static inline void el_raise_bet(el_bet *bet, uint32_t chance)
{
    bet->chance = bet->chance * chance >> 16;
    bet->tokens += bet->chance;
    bet->cost += el_next_cost(bet);
    bet->rows++;
}

/* A chance is kept as how far it has moved from its first value, so that zeros start it. */
static inline void el_learn(int32_t *surprise, uint32_t chance, int is_right)
{
    *surprise += is_right ? (int32_t)((EDGELLM_ONE - chance) >> 4) : -(int32_t)(chance >> 4);
}

static inline uint32_t el_match_kind(uint32_t length, uint32_t is_near)
{
    const uint32_t rank = length < 4u ? length - 1u : length < 6u ? 3u : length < 12u ? 4u : 5u;
    return 2u * rank + is_near;
}

static inline uint32_t el_match_chance(const el_context *ctx, uint32_t kind)
{
    static const uint8_t percents[EL_MATCH_KINDS] = {11, 32, 28, 52, 60, 68, 80, 85, 88, 92, 92, 95};
    return (uint32_t)((int32_t)(percents[kind] * 655u) + ctx->match.surprises[kind]);
}

static inline uint32_t el_token_at(const edgellm_sequence *sequence, uint32_t position)
{
    return sequence->ring[position % sequence->size];
}

/* The longest match wins. Among equals, the first that is near the last copy, or else the latest. */
static void el_find_match(el_context *ctx, const edgellm_sequence *sequence)
{
    const uint32_t end = sequence->end, last = el_token_at(sequence, end - 1u);
    ctx->match.length = 0;
    ctx->match.is_known = 1;
    for (uint32_t back = 1; back < sequence->count && ctx->match.length < EL_LONGEST_MATCH; back++) {
        const uint32_t source = end - back;
        if (sequence->ring[(source - 1u) % EL_CONTEXT] != last) {
            continue;
        }
        const uint32_t most = el_least(sequence->count - back, EL_LONGEST_MATCH);
        const uint32_t is_near = ctx->match.has_copied && source - ctx->match.copied < EL_NEAR;
        uint32_t length = 1;
        while (length < most && el_token_at(sequence, source - 1u - length) ==
                                    el_token_at(sequence, end - 1u - length)) {
            length++;
        }
        if (length + is_near > ctx->match.length) {
            ctx->match.source = source;
            ctx->match.length = length;
            ctx->match.is_near = is_near;
        }
    }
}

/* The sequence has gained its last token. Every match teaches, whether it was drafted or not. */
static void el_follow_match(el_context *ctx, const edgellm_sequence *sequence)
{
    if (ctx->match.is_known && ctx->match.length) {
        const uint32_t kind = el_match_kind(ctx->match.length, ctx->match.is_near);
        const int is_right =
            el_token_at(sequence, ctx->match.source) == el_token_at(sequence, sequence->end - 1u);
        el_learn(&ctx->match.surprises[kind], el_match_chance(ctx, kind), is_right);
        if (is_right) {
            ctx->match.source++;
            ctx->match.length = el_least(ctx->match.length + 1u, EL_LONGEST_MATCH);
            return;
        }
        if (ctx->match.length >= EL_COPY_LENGTH) {
            ctx->match.has_copied = 1;
            ctx->match.copied = ctx->match.source;
        }
    }
    el_find_match(ctx, sequence);
}

static inline uint32_t el_next_match_chance(const el_context *ctx, uint32_t n_drafts)
{
    const uint32_t length = ctx->match.length;
    return length ? el_match_chance(ctx, el_match_kind(length + n_drafts, ctx->match.is_near)) : 0u;
}

static uint32_t el_draft_match(const el_context *ctx, const edgellm_sequence *sequence,
    uint32_t row_cost, uint32_t *drafts, uint32_t most)
{
    const uint32_t period = sequence->end - ctx->match.source;
    el_bet bet = el_no_bet(row_cost);
    uint32_t count = 0;
    for (; count < most && el_pays(&bet, el_next_match_chance(ctx, count), 0); count++) {
        el_raise_bet(&bet, el_next_match_chance(ctx, count));
        drafts[count] = el_token_at(sequence, ctx->match.source + count % period);
    }
    return count;
}

#endif
