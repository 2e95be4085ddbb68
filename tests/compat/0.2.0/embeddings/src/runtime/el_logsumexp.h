/* SPDX-License-Identifier: MIT */
/* The denominator of a softmax over streamed logits, exact in any order.
 *
 * A logit over the temperature, in base 2, is a whole number and a fraction. The whole number picks
 * a log-sum-exp bucket, to which 2^fraction is added in 15 bits. The top EL_DEPTH buckets count.
 */
#ifndef EL_LOGSUMEXP_H
#define EL_LOGSUMEXP_H

#include "el_math.h"

#define EL_DEPTH 28

typedef struct {
    uint64_t sums[32]; /* a ring, by bucket */
    const int16_t *exp2;
    uint32_t factor;
    int32_t top;
} el_lse_buckets;

typedef struct {
    int32_t bucket;
    uint32_t below; /* how far below the bucket's end, in 16 bits */
} el_level;

static inline void el_open_buckets(el_lse_buckets *buckets, const void *exp2, uint32_t temperature)
{
    buckets->exp2 = (const int16_t *)exp2;
    buckets->factor = EL_LOG2_E / temperature;
    buckets->top = INT32_MIN;
}

static inline el_level el_level_of(const el_lse_buckets *buckets, int32_t logit)
{
    const int64_t scaled = (int64_t)logit * buckets->factor;
    const el_level level = {(int32_t)(scaled >> 31), ~((uint32_t)scaled >> 15) & 65535u};
    return level;
}

static inline uint32_t el_depth_of(const el_lse_buckets *buckets, el_level level)
{
    return (uint32_t)buckets->top - (uint32_t)level.bucket;
}

static void el_count_logit(el_lse_buckets *buckets, int32_t logit)
{
    const el_level level = el_level_of(buckets, logit);
    if (level.bucket > buckets->top) {
        const uint32_t rise = el_least((uint32_t)level.bucket - (uint32_t)buckets->top, 32);
        for (uint32_t i = 0; i < rise; i++) {
            buckets->sums[((uint32_t)level.bucket - i) % 32u] = 0;
        }
        buckets->top = level.bucket;
    }
    if (el_depth_of(buckets, level) < EL_DEPTH) {
        buckets->sums[(uint32_t)level.bucket % 32u] +=
            (uint32_t)el_lookup(buckets->exp2, level.below);
    }
}

/* The weight of all the logits `depth` buckets below the top. Weights add up to under 2^63. */
static inline uint64_t el_bucket_weight(const el_lse_buckets *buckets, uint32_t depth)
{
    return buckets->sums[((uint32_t)buckets->top - depth) % 32u] << (EL_DEPTH - 1u - depth);
}

static uint64_t el_total_weight(const el_lse_buckets *buckets)
{
    uint64_t total = 0;
    for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
        total += el_bucket_weight(buckets, depth);
    }
    return total;
}

/* One logit's weight, or 0 if it is not in the top `depths` buckets. */
static uint64_t el_logit_weight(const el_lse_buckets *buckets, int32_t logit, uint32_t depths)
{
    const el_level level = el_level_of(buckets, logit);
    const uint32_t depth = el_depth_of(buckets, level);
    const uint64_t exp_score = (uint32_t)el_lookup(buckets->exp2, level.below);
    return depth < depths ? exp_score << (EL_DEPTH - 1u - depth) : 0u;
}

/* The natural log of a logit's share of the total, with 16 fractional bits. */
static int32_t el_log_share(const el_lse_buckets *buckets, int32_t logit)
{
    const uint64_t total = el_total_weight(buckets);
    const int32_t dropped = el_bit_length64(total) - 15, exp_score = (int32_t)(total >> dropped);
    const el_level level = el_level_of(buckets, logit);
    uint32_t below = 0; /* the total's: the table read backwards */
    for (uint32_t bit = 32768; bit; bit >>= 1) {
        below |= el_lookup(buckets->exp2, below | bit) >= exp_score ? bit : 0u;
    }
    const int64_t whole = (int64_t)el_depth_of(buckets, level) + dropped - (EL_DEPTH - 1);
    const int64_t log2 = (int64_t)below - level.below - whole * 65536;
    return (int32_t)el_clamp64((log2 * 45426) >> 16, -INT32_MAX, 0); /* ln 2 times 2^16 */
}

#endif
