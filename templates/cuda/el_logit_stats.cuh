/* SPDX-License-Identifier: MIT */
/* The top-k and logit statistics that a sampler draws from. runtime/el_gpu.h describes them. */
#ifndef EL_LOGIT_STATS_CUH
#define EL_LOGIT_STATS_CUH

#include "el_thread_group.cuh"
#include "runtime/el_gpu.h"
#include "runtime/el_penalty.h"

/* A larger logit has a larger key, and among equals the lower id. No token's key is 0. */
static __device__ uint64_t el_sort_key(int32_t logit, uint32_t token)
{
    return (uint64_t)((uint32_t)logit ^ 1u << 31) << 32 | ~token;
}

/* Each thread holds the best of its own tokens. When one wins, the block finds its next best.
 * Returns the largest logit. */
static __device__ int32_t el_rank_tokens(el_logit_stats *stats, const int32_t *logits)
{
    uint64_t own = 0;
    int32_t largest = INT32_MIN;
#pragma unroll 8
    EL_EACH(el_thread_block, token, EL_TOKEN_COUNT) {
        own = el_most()(own, el_sort_key(logits[token], token));
    }
    for (uint32_t place = 0; place < stats->count; place++) {
        const uint64_t best = el_thread_block::reduce(own, el_most());
        const uint32_t winner = ~(uint32_t)best, owner = winner % EL_THREADS;
        uint64_t next = 0;
        largest = el_max(largest, logits[winner]);
        for (uint32_t token = owner + threadIdx.x * EL_THREADS; token < EL_TOKEN_COUNT;
             token += EL_THREADS * EL_THREADS) {
            const uint64_t key = el_sort_key(logits[token], token);
            next = key < best ? el_most()(next, key) : next;
        }
        next = el_thread_block::reduce(next, el_most());
        if (threadIdx.x == owner) {
            own = next;
            stats->logits[place] = logits[winner];
            stats->tokens[place] = winner;
        }
    }
    return largest;
}

static __device__ void el_fill_buckets(el_logit_stats *stats, const int16_t *exp2,
    const int32_t *logits, int32_t largest)
{
    /* Each thread has its own counters. The spare column spreads the last loop over the banks. */
    __shared__ uint32_t exp_scores[EL_DEPTH][EL_THREADS + 1u];
    el_lse_buckets buckets;
    buckets.factor = stats->buckets.factor;
    buckets.top = el_level_of(&buckets, largest).bucket;
    for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
        exp_scores[depth][threadIdx.x] = 0;
    }
#pragma unroll 4
    EL_EACH(el_thread_block, token, EL_TOKEN_COUNT) {
        const el_level level = el_level_of(&buckets, logits[token]);
        const uint32_t depth = el_depth_of(&buckets, level);
        if (depth < EL_DEPTH) {
            exp_scores[depth][threadIdx.x] += (uint32_t)el_lookup(exp2, level.below);
        }
    }
    __syncthreads();
    EL_SHARE(el_thread_block, depth, EL_DEPTH) {
        uint64_t sum = 0;
        for (uint32_t thread = 0; thread < EL_THREADS; thread++) {
            sum += exp_scores[depth][thread];
        }
        stats->buckets.sums[((uint32_t)buckets.top - depth) % 32u] = sum;
    }
    if (threadIdx.x == 0) {
        stats->buckets.top = buckets.top;
    }
}

/* Each thread sums a run of ids, and the one whose run holds the draw walks it. */
static __device__ void el_walk_tokens(el_logit_stats *stats, const int16_t *exp2,
    const int32_t *logits)
{
    __shared__ uint64_t runs[EL_THREADS];
    el_lse_buckets buckets;
    buckets.exp2 = exp2;
    buckets.factor = stats->buckets.factor;
    buckets.top = stats->buckets.top;
    const uint64_t last = el_sort_key(stats->logits[0], stats->tokens[0]);
    const uint32_t length = (EL_TOKEN_COUNT + EL_THREADS - 1u) / EL_THREADS;
    const uint32_t depths = stats->depths;
    const uint32_t first = threadIdx.x * length, end = el_least(first + length, EL_TOKEN_COUNT);
    const auto weight_of = [&](uint32_t token) -> uint64_t {
        const int32_t logit = logits[token];
        return el_sort_key(logit, token) < last ? el_logit_weight(&buckets, logit, depths) : 0u;
    };

    uint64_t run = 0, draw = stats->draw;
    for (uint32_t token = first; token < end; token++) {
        run += weight_of(token);
    }
    runs[threadIdx.x] = run;
    __syncthreads();
    for (uint32_t thread = 0; thread < threadIdx.x; thread++) {
        draw -= runs[thread]; /* weights add up to under 2^63, so a draw that is past stays past */
    }
    if (draw < run) {
        uint32_t token = first;
        for (; draw >= weight_of(token); token++) {
            draw -= weight_of(token);
        }
        stats->logits[0] = logits[token];
        stats->tokens[0] = token;
    }
}

/* One block of at least EDGELLM_RECENT_TOKENS threads. It leaves the logits as it found them. */
static __global__ void __launch_bounds__(EL_THREADS)
el_logit_stats_kernel(el_logit_stats *stats, const int16_t *exp2, int32_t *logits)
{
    const uint32_t recent = stats->recent[threadIdx.x % EDGELLM_RECENT_TOKENS];
    bool lowers = stats->penalty && recent < EL_TOKEN_COUNT;
    for (uint32_t i = 0; lowers && i < threadIdx.x; i++) {
        lowers = stats->recent[i % EDGELLM_RECENT_TOKENS] != recent; /* a token's first thread */
    }
    const int32_t kept = lowers ? logits[recent] : 0;
    if (lowers) {
        el_penalise(stats->recent, stats->penalty, recent, 1, logits + recent);
    }
    __syncthreads();

    if (stats->walks) {
        el_walk_tokens(stats, exp2, logits);
    } else {
        const int32_t largest = el_rank_tokens(stats, logits);
        if (stats->buckets.factor) {
            el_fill_buckets(stats, exp2, logits, largest);
        }
    }
    __syncthreads();
    if (lowers) {
        logits[recent] = kept;
    }
}

#endif
