/* The survey of the logits that a sampler draws from, which runtime/el_gpu.h describes. */
#ifndef EL_SURVEY_CUH
#define EL_SURVEY_CUH

#include "el_team.cuh"
#include "runtime/el_gpu.h"
#include "runtime/el_penalty.h"

/* A larger logit stands higher, and among equals the lower id. No token stands at 0. */
static __device__ uint64_t el_standing(int32_t logit, uint32_t token)
{
    return (uint64_t)((uint32_t)logit ^ 1u << 31) << 32 | ~token;
}

/* Each thread holds the best of its own tokens. When one wins, the block finds its next best.
 * Returns the largest logit. */
static __device__ int32_t el_rank_tokens(el_survey *survey, const int32_t *logits)
{
    uint64_t own = 0;
    int32_t largest = INT32_MIN;
#pragma unroll 8
    EL_SHARE(el_crew, token, EL_TOKEN_COUNT) {
        own = el_most()(own, el_standing(logits[token], token));
    }
    for (uint32_t place = 0; place < survey->count; place++) {
        const uint64_t best = el_crew::reduce(own, el_most());
        const uint32_t winner = ~(uint32_t)best, owner = winner % blockDim.x;
        uint64_t next = 0;
        largest = el_max(largest, logits[winner]);
        for (uint32_t token = owner + threadIdx.x * blockDim.x; token < EL_TOKEN_COUNT;
             token += blockDim.x * blockDim.x) {
            const uint64_t standing = el_standing(logits[token], token);
            next = standing < best ? el_most()(next, standing) : next;
        }
        next = el_crew::reduce(next, el_most());
        if (threadIdx.x == owner) {
            own = next;
            survey->logits[place] = logits[winner];
            survey->tokens[place] = winner;
        }
    }
    return largest;
}

static __device__ void el_weigh_octaves(el_survey *survey, const int16_t *exp2,
    const int32_t *logits, int32_t largest)
{
    /* Each thread has its own counters. The spare column spreads the last loop over the banks. */
    __shared__ uint32_t masses[EL_DEPTH][EL_SURVEY_THREADS + 1u];
    el_octaves octaves;
    octaves.factor = survey->octaves.factor;
    octaves.top = el_level_of(&octaves, largest).octave;
    for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
        masses[depth][threadIdx.x] = 0;
    }
    EL_SHARE(el_crew, token, EL_TOKEN_COUNT) {
        const el_level level = el_level_of(&octaves, logits[token]);
        const uint32_t depth = el_depth_of(&octaves, level);
        if (depth < EL_DEPTH) {
            masses[depth][threadIdx.x] += (uint32_t)el_lookup(exp2, level.below);
        }
    }
    __syncthreads();
    EL_SHARE(el_crew, depth, EL_DEPTH) {
        uint64_t sum = 0;
        for (uint32_t thread = 0; thread < blockDim.x; thread++) {
            sum += masses[depth][thread];
        }
        survey->octaves.sums[((uint32_t)octaves.top - depth) % 32u] = sum;
    }
    if (threadIdx.x == 0) {
        survey->octaves.top = octaves.top;
    }
}

/* Each thread weighs a run of ids, and the one whose run holds the draw walks it. */
static __device__ void el_walk_tokens(el_survey *survey, const int16_t *exp2, const int32_t *logits)
{
    __shared__ uint64_t runs[EL_SURVEY_THREADS];
    el_octaves octaves;
    octaves.exp2 = exp2;
    octaves.factor = survey->octaves.factor;
    octaves.top = survey->octaves.top;
    const uint64_t last = el_standing(survey->logits[0], survey->tokens[0]);
    const uint32_t length = (EL_TOKEN_COUNT + blockDim.x - 1u) / blockDim.x;
    const uint32_t depths = survey->depths;
    const uint32_t first = threadIdx.x * length, end = el_least(first + length, EL_TOKEN_COUNT);
    const auto weight_of = [&](uint32_t token) -> uint64_t {
        const int32_t logit = logits[token];
        return el_standing(logit, token) < last ? el_logit_weight(&octaves, logit, depths) : 0u;
    };

    uint64_t run = 0, draw = survey->draw;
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
        survey->logits[0] = logits[token];
        survey->tokens[0] = token;
    }
}

/* One block of at least EDGELLM_RECENT_TOKENS threads. It leaves the logits as it found them. */
static __global__ void __launch_bounds__(EL_SURVEY_THREADS)
el_survey_kernel(el_survey *survey, const int16_t *exp2, int32_t *logits)
{
    const uint32_t recent = survey->recent[threadIdx.x % EDGELLM_RECENT_TOKENS];
    bool lowers = survey->penalty && recent < EL_TOKEN_COUNT;
    for (uint32_t i = 0; lowers && i < threadIdx.x; i++) {
        lowers = survey->recent[i % EDGELLM_RECENT_TOKENS] != recent; /* a token's first thread */
    }
    const int32_t kept = lowers ? logits[recent] : 0;
    if (lowers) {
        el_penalise(survey->recent, survey->penalty, recent, 1, logits + recent);
    }
    __syncthreads();

    if (survey->walks) {
        el_walk_tokens(survey, exp2, logits);
    } else {
        const int32_t largest = el_rank_tokens(survey, logits);
        if (survey->octaves.factor) {
            el_weigh_octaves(survey, exp2, logits, largest);
        }
    }
    __syncthreads();
    if (lowers) {
        logits[recent] = kept;
    }
}

#endif
