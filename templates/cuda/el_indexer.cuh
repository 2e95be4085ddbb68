/* SPDX-License-Identifier: MIT */
/* Indexer. One stage ranks every key, and a block then finds each row's threshold bit by bit. */
#ifndef EL_INDEXER_CUH
#define EL_INDEXER_CUH

#include "el_thread_group.cuh"
#include "runtime/el_indexer.h"

/* A rank is a score with its sign bit flipped, so that 0 is left for a masked key. */
static __device__ uint64_t *el_ranks_of(uint64_t *ranks, const el_pass *pass, uint32_t row)
{
    return ranks + (size_t)row * (pass->packed ? EL_SCORE_ROWS : EL_CONTEXT);
}

/* A thread for each key from `first` on. */
static __device__ void el_gpu_rank(const el_indexer_params *p, const el_pass *pass, uint32_t row,
    uint32_t first, uint64_t *ranks)
{
    const el_place place = el_place_of(pass, row);
    const el_span span = el_span_of(&p->mask, pass, &place);
    if (first >= span.end) {
        return;
    }
    const int32_t *q = el_row(pass, &p->q, row), *weights = el_row(pass, &p->weights, row);
    el_index_query query = {q + p->q.start, weights + p->weights.start, 0, 0, 0};
    query.q_drop =
        el_max(el_block_magnitude(query.q, (uint32_t)p->n_heads * p->keys->dim) - p->query_bits, 0);
    query.weight_drop = el_max(el_block_magnitude(query.weights, p->n_heads) - 15, 0);
    query.exponent = q[0] + query.q_drop + weights[0] + query.weight_drop + p->scale_exponent + 15;

    const uint32_t key = first + threadIdx.x;
    if (key >= span.first && key < span.end) {
        const int32_t bias = el_mask_bias(&p->mask, pass, &place, &span, key);
        const uint32_t stored = el_stored(&place, key);
        const int64_t score = (int64_t)bias * (1 << 24) +
            el_index_score(p, &query, el_block(p->keys, pass, 0, stored), stored % EL_KEY_BLOCK);
        el_ranks_of(ranks, pass, row)[key] = bias == EL_MASKED ? 0u : (uint64_t)score ^ 1ull << 63;
    }
}

/* Keeps the keys that rank above `rank`, and those that equal it before the key `end`. */
struct el_threshold {
    uint64_t rank;
    uint32_t end;

    __device__ bool keeps(const uint64_t *ranks, uint32_t key) const
    {
        return ranks[key] > rank || (rank && ranks[key] == rank && key < end);
    }

    __device__ uint32_t count(const uint64_t *ranks, const el_span &span) const
    {
        uint32_t kept = 0;
        EL_SHARE(el_thread_block, i, span.end - span.first) {
            kept += keeps(ranks, span.first + i);
        }
        return el_thread_block::reduce(kept, el_sum());
    }
};

static __device__ void el_gpu_select(const el_indexer_params *p, const el_pass *pass, uint32_t row,
    uint64_t *all_ranks)
{
    const el_place place = el_place_of(pass, row);
    const el_span span = el_span_of(&p->mask, pass, &place);
    const uint64_t *ranks = el_ranks_of(all_ranks, pass, row);
    el_threshold threshold = {0, 0};
    bool settled = span.end - span.first <= p->top_k;
    /* The highest rank that top_k keys reach. */
    for (uint64_t bit = 1ull << 63; bit && !settled; bit >>= 1) {
        const el_threshold trial = {threshold.rank | bit, span.end};
        const uint32_t kept = trial.count(ranks, span);
        threshold = kept >= p->top_k ? trial : threshold;
        settled = kept == p->top_k;
    }
    /* Too many share that rank, so the earlier ones win. */
    threshold.end = settled ? threshold.end : 0u;
    for (uint32_t bit = settled ? 0u : 1u << el_bit_length(span.end) >> 1; bit; bit >>= 1) {
        const el_threshold trial = {threshold.rank, threshold.end | bit};
        threshold = trial.count(ranks, span) <= p->top_k ? trial : threshold;
    }

    uint32_t *chosen = (uint32_t *)el_row(pass, &p->out, row);
    EL_SHARE(el_thread_block, word, p->out.start) {
        uint32_t bits = 0;
        for (uint32_t key = word * 32u; key < el_least(word * 32u + 32u, span.end); key++) {
            bits |= (uint32_t)(key >= span.first && threshold.keeps(ranks, key)) << key % 32u;
        }
        chosen[word] = bits;
    }
}

#endif
