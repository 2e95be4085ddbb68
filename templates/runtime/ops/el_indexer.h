/* SPDX-License-Identifier: MIT */
/* Indexer: keeps the top_k keys by scale * (the sum over heads of weight * relu(q . key)) + mask.
 *
 * Its row is a bit for each position. Among equal scores the earlier key wins.
 */
#ifndef EL_INDEXER_H
#define EL_INDEXER_H

#include "el_cache.h"
#include "el_absmax.h"

typedef struct {
    int64_t score; /* with 32 fractional bits */
    uint32_t key;
} el_ranked_key;

typedef struct {
    el_view out; /* from its start on is a heap of top_k keys, the worst first */
    el_view q, weights;
    const el_cache *keys;
    el_attention_mask mask;
    int16_t scale, scale_exponent, query_bits;
    el_count n_heads, top_k;
} el_indexer_params;

static inline int el_ranks_below(el_ranked_key a, el_ranked_key b)
{
    return a.score < b.score || (a.score == b.score && a.key > b.key);
}

/* Returns the heap's new size. */
static inline uint32_t el_keep_best(el_ranked_key *heap, uint32_t size, uint32_t room,
    el_ranked_key entry)
{
    uint32_t at = 0;
    if (size < room) {
        for (at = size++; at && el_ranks_below(entry, heap[(at - 1u) / 2u]); at = (at - 1u) / 2u) {
            heap[at] = heap[(at - 1u) / 2u];
        }
    } else if (el_ranks_below(entry, heap[0])) {
        return size;
    } else {
        for (uint32_t child = 1; child < size; at = child, child = 2u * child + 1u) {
            if (child + 1u < size && el_ranks_below(heap[child + 1u], heap[child])) {
                child++;
            }
            if (el_ranks_below(entry, heap[child])) {
                break;
            }
            heap[at] = heap[child];
        }
    }
    heap[at] = entry;
    return size;
}

/* One row's query and head weights, with the shifts that narrow them. */
typedef struct {
    const int32_t *q, *weights;
    int32_t q_drop, weight_drop, exponent;
} el_index_query;

static inline int64_t el_index_score(const el_indexer_params *p, const el_index_query *query,
    const uint8_t *block, uint32_t slot)
{
    const int32_t scale = el_block_scales(block)[slot], *q = query->q;
    int64_t sum = 0;
    for (uint32_t head = 0; head < p->n_heads; head++) {
        const int32_t factor = ((query->weights[head] >> query->weight_drop) * p->scale) >> 15;
        int32_t dot = 0;
        for (uint32_t i = 0; i < p->keys->dim; i++) {
            dot += (*q++ >> query->q_drop) * el_entry(p->keys, block, slot, i);
        }
        sum += (int64_t)el_max(dot * (scale & 255), 0) * factor;
    }
    const int32_t left = query->exponent + (scale >> 8) - 128 + 32, up = el_clamp(left, 0, 61);
    const int64_t limit = (int64_t)1 << (61 - up);
    return el_clamp64(sum >> el_clamp(-left, 0, 63), -limit, limit) * ((int64_t)1 << up);
}

static inline void el_indexer_row(const el_indexer_params *p, const el_pass *pass, uint32_t row)
{
    const el_place place = el_place_of(pass, row);
    const el_span span = el_span_of(&p->mask, pass, &place);
    const int32_t *q = el_row(pass, &p->q, row), *weights = el_row(pass, &p->weights, row);
    el_index_query query = {q + p->q.start, weights + p->weights.start, 0, 0, 0};
    query.q_drop =
        el_max(el_magnitude(query.q, (uint32_t)p->n_heads * p->keys->dim) - p->query_bits, 0);
    query.weight_drop = el_max(el_magnitude(query.weights, p->n_heads) - 15, 0);
    query.exponent = q[0] + query.q_drop + weights[0] + query.weight_drop + p->scale_exponent + 15;

    uint32_t *chosen = (uint32_t *)el_row(pass, &p->out, row), size = 0;
    el_ranked_key *heap = (el_ranked_key *)(void *)(chosen + p->out.start);
    for (uint32_t key = span.first; key < span.end; key++) {
        const int32_t bias = el_mask_bias(&p->mask, pass, &place, &span, key);
        if (bias != EL_MASKED) {
            const uint32_t stored = el_stored(&place, key);
            const uint8_t *block = el_block(p->keys, pass, 0, stored);
            const int64_t score = el_index_score(p, &query, block, stored % EL_KEY_BLOCK);
            const el_ranked_key entry = {score + (int64_t)bias * (1 << 24), key};
            size = el_keep_best(heap, size, p->top_k, entry);
        }
    }
    for (uint32_t word = 0; word < p->out.start; word++) {
        chosen[word] = 0;
    }
    for (uint32_t i = 0; i < size; i++) {
        chosen[heap[i].key / 32u] |= 1u << (heap[i].key % 32u);
    }
}

EL_HOT static void el_indexer_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    for (uint32_t row = first; row < end; row++) {
        el_indexer_row((const el_indexer_params *)params, pass, row);
    }
}

static uint32_t el_indexer_trace(const void *params, const el_pass *pass, uint32_t row)
{
    const el_indexer_params *p = (const el_indexer_params *)params;
    const uint32_t *chosen = (const uint32_t *)el_row(pass, &p->out, row);
    uint32_t sum = 0;
    for (uint32_t key = 0, index = 0; key < p->out.start * 32u; key++) {
        if ((chosen[key / 32u] >> (key % 32u)) & 1u) {
            sum += el_hash((int32_t)key, index++);
        }
    }
    return sum;
}

EL_HOT_TABLE static const el_op el_indexer = {el_indexer_run, NULL, el_indexer_trace, 1};

#endif
