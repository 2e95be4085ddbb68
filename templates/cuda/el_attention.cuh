/* SPDX-License-Identifier: MIT */
/* Attention. A block of threads takes one head of one row.
 *
 * Blocks of 32 keys are independent, so each warp takes the softmax and P.V of one, with a lane
 * for each key. Only their merge rounds, and so only that goes in order, with a thread for each
 * dimension.
 */
#ifndef EL_ATTENTION_CUH
#define EL_ATTENTION_CUH

#include "el_elementwise.cuh"
#include "runtime/el_attention.h"

/* One head of one row, on its way over the keys. Every thread keeps its own copy. */
struct el_head_reader : el_reader, el_running {
    uint32_t head;
};

struct __align__(8) el_query_entry {
    int32_t value;
    uint32_t offset; /* of the key's entry that it meets */
};

/* What a warp knows of its block of keys. */
struct el_key_block {
    const uint8_t *values[EL_KEY_BLOCK]; /* each slot's first entry */
    int32_t scores[EL_KEY_BLOCK], weights[EL_KEY_BLOCK];
    el_softmax_stats found;
    int32_t sums[EL_MOST_V_DIM];
};

struct el_head_room {
    el_query_entry query[EL_MOST_KEY_DIM];
    el_key_block blocks[EL_ATTENTION_WARPS];
    int32_t sums[EL_MOST_V_DIM];
};

/* Where one position of one head is. Each lane finds its own, so scattered keys cost nothing. */
struct el_slot {
    const uint8_t *entries;
    int32_t scale;
};

static __device__ el_slot el_slot_of(const el_cache *cache, const el_head_reader *r, uint32_t head,
    uint32_t position)
{
    const uint32_t stored = el_stored(&r->place, position), slot = stored % EL_KEY_BLOCK;
    const uint8_t *block = el_block(cache, r->pass, head, stored);
    const uint32_t start = el_slot_start(cache, slot) * (el_is_int16(cache) ? 2u : 1u);
    const el_slot found = {block + EL_BLOCK_SCALES + start, el_block_scales(block)[slot]};
    return found;
}

static __device__ int32_t el_entry_at(const uint8_t *entries, bool is_int16, uint32_t offset)
{
    const signed char *byte = (const signed char *)entries + offset; /* blocks are on 16 bytes */
    return is_int16 ? ((const short *)entries)[offset] : el_flip(*byte, (uint32_t)(uintptr_t)byte);
}

static __device__ void el_gpu_load_query(el_head_reader *r, const el_view *view,
    el_query_entry *query)
{
    const el_attention_params *p = r->p;
    const int32_t *row = el_row(r->pass, view, r->row);
    const int32_t *x = row + view->start + r->head * p->keys->dim;
    const int32_t bits = el_block_magnitude(x, p->keys->dim), drop = 30 - p->query_bits;
    EL_SHARE(el_thread_block, i, p->keys->dim) {
        const int32_t high = el_shift_up(x[i], 30 - bits) >> 15;
        query[i].value = (int16_t)((high * p->scale + (1 << (drop - 1))) >> drop);
        query[i].offset = el_entry_offset(p->keys, i);
    }
    r->shift = 128 - EL_SCORE_BITS - (row[0] + bits + 15 + p->scale_exponent - p->query_bits);
    __syncthreads();
}

/* A warp reads the positions from `first` to `end`, which lie in one block. */
static __device__ void el_gpu_read_block(const el_head_reader *r, const el_query_entry *query,
    uint32_t first, uint32_t end, el_key_block *block)
{
    const el_attention_params *p = r->p;
    const uint32_t lane = el_warp::rank(), own = first - first % EL_KEY_BLOCK + lane;
    const bool inside = own >= first && own < end;
    const uint32_t position = inside ? own : first; /* a spare lane reads this, with no weight */
    const el_slot key = el_slot_of(p->keys, r, r->key_head, position);
    const el_slot value = el_slot_of(p->values, r, r->value_head, position);
    const bool wide_keys = el_is_int16(p->keys), wide_values = el_is_int16(p->values);

    int32_t score = EL_MASKED;
    if (inside) {
        int32_t dot = 0;
#pragma unroll 8
        for (uint32_t i = 0, dim = p->keys->dim; i < dim; i++) {
            dot += query[i].value * el_entry_at(key.entries, wide_keys, query[i].offset);
        }
        block->scores[lane] = (dot * (key.scale & 255)) >> el_amount(r->shift - (key.scale >> 8));
        el_adjust_scores(r, r->head, own, own + 1u, block->scores);
        score = block->scores[lane];
    }

    el_softmax_stats found;
    found.best = el_warp::reduce(score, el_most());
    found.largest = el_warp::reduce(value.scale >> 8, el_most());
    const int16_t *exp2 = (const int16_t *)el_constant(r->pass, p->exp2);
    const int32_t exp_score = inside ? el_exp_score(exp2, found.best, score) : 0;
    const int32_t factor = ((value.scale & 255) << el_unit_bits(p->values)) >>
                           el_amount(found.largest - (value.scale >> 8));
    found.total = el_warp::reduce((uint32_t)exp_score, el_sum());
    block->weights[lane] = (int16_t)((exp_score * factor + (1 << 14)) >> 15);
    block->values[lane] = value.entries;
    if (lane == 0) {
        block->found = found;
    }
    __syncwarp();

    EL_SHARE(el_warp, i, p->v_dim) {
        const uint32_t offset = el_entry_offset(p->values, i);
        int32_t sum = 0;
#pragma unroll 8
        for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
            sum += block->weights[slot] * el_entry_at(block->values[slot], wide_values, offset);
        }
        block->sums[i] = sum;
    }
}

/* A thread reads back only those of the running sums that it wrote. */
static __device__ void el_gpu_merge(el_head_reader *r, const el_key_block *block)
{
    const el_softmax_stats found = block->found;
    if (EL_MAY_MASK && found.best == EL_MASKED) {
        return;
    }
    el_add_to_total(r, found.total, found.best >> EL_SCORE_BITS);
    const int32_t exponent = (found.best >> EL_SCORE_BITS) + found.largest - 128;
    const int32_t joint = el_max(r->sum_exponent, exponent);
    const int32_t keep = el_amount(joint - r->sum_exponent);
    const int32_t drop = el_amount(joint - exponent + r->headroom);
    r->sum_exponent = joint;
    EL_SHARE(el_thread_block, i, r->p->v_dim) {
        r->sums[i] = (r->sums[i] >> keep) + (block->sums[i] >> drop);
    }
}

static __device__ void el_gpu_read_keys(el_head_reader *r, el_head_room *room, const el_view *q,
    uint32_t first, uint32_t end)
{
    const uint32_t blocks = el_blocks_between(first, end), warp = el_warp::index();
    el_gpu_load_query(r, q, room->query);
    for (uint32_t done = 0; done < blocks; done += EL_ATTENTION_WARPS) {
        const uint32_t count = el_least(blocks - done, EL_ATTENTION_WARPS);
        const uint32_t start = (first / EL_KEY_BLOCK + done + warp) * EL_KEY_BLOCK;
        if (warp < count) {
            el_gpu_read_block(r, room->query, start > first ? start : first,
                el_least(start + EL_KEY_BLOCK, end), &room->blocks[warp]);
        }
        __syncthreads();
        for (uint32_t i = 0; i < count; i++) {
            el_gpu_merge(r, &room->blocks[i]);
        }
        __syncthreads();
    }
}

/* Writes the head's mantissas, and returns their exponent. */
static __device__ int32_t el_gpu_attend(el_head_reader *r, el_head_room *room, int32_t *out)
{
    const el_attention_params *p = r->p;
    const uint32_t pinned = EL_USES(ENDLESS) ? el_least(p->pinned, r->span.end) : 0u;
    const uint32_t first = r->span.first > pinned ? r->span.first : pinned;
    const uint32_t blocks = el_blocks_between(0, pinned) + el_blocks_between(first, r->span.end);
    r->headroom = el_max(el_bit_length(blocks - 1u) - (el_is_int16(p->values) ? 0 : 3), 0);
    r->sum_exponent = r->total_exponent = EL_NOTHING;
    r->total = 0;
    r->sums = room->sums;
    EL_SHARE(el_thread_block, i, p->v_dim) {
        r->sums[i] = out[i] = 0;
    }

    if (pinned) {
        r->origin = el_least(r->place.position, pinned + p->mask.window - 1u);
        el_gpu_read_keys(r, room, &p->pinned_q, 0, pinned);
    }
    r->origin = r->place.position;
    el_gpu_read_keys(r, room, &p->q, first, r->span.end);
    if (EL_MAY_MASK && r->sum_exponent == EL_NOTHING) {
        return EL_NO_EXPONENT;
    }
    if (EL_USES(SINK) && p->sinks) {
        const int32_t sink = ((const int32_t *)el_constant(r->pass, p->sinks))[r->head];
        const int16_t *exp2 = (const int16_t *)el_constant(r->pass, p->exp2);
        if (sink != EL_MASKED) {
            el_add_to_total(r, (uint32_t)el_exp_score(exp2, sink, sink), sink >> EL_SCORE_BITS);
        }
    }

    const int32_t extra = el_bit_length(r->total) - 15;
    const int32_t reciprocal = (int32_t)(((1u << 29) - 1u) / (r->total >> extra));
    EL_SHARE(el_thread_block, i, p->v_dim) {
        out[i] = el_mul_q16(r->sums[i], reciprocal);
    }
    const int32_t exponent = r->sum_exponent - r->total_exponent + r->headroom;
    return el_max(exponent + 2 - el_unit_bits(p->values) - extra, EL_NO_EXPONENT);
}

static __device__ void el_gpu_attention(const el_attention_params *p, const el_pass *pass,
    uint32_t row, uint32_t head, el_head_room *room)
{
    el_head_reader r;
    r.p = p;
    r.pass = pass;
    r.row = row;
    r.head = head;
    r.key_head = r.head / p->key_share;
    r.value_head = r.head / p->value_share;
    r.place = el_place_of(pass, r.row);
    r.span = el_span_of(&p->mask, pass, &r.place);
    int32_t *out = el_row(pass, &p->out.view, r.row) + EL_HEADER;
    const int32_t exponent = el_gpu_attend(&r, room, out + r.head * p->v_dim);
    if (threadIdx.x == 0) {
        out[p->out.width + r.head] = exponent;
    }
}

/* Puts the heads of a row on one exponent. */
static __device__ void el_gpu_join_heads(const el_attention_params *p, const el_pass *pass,
    uint32_t row)
{
    const uint32_t width = p->out.width, v_dim = p->v_dim;
    const int32_t *exponents = el_row(pass, &p->out.view, row) + EL_HEADER + width;
    int32_t joint = EL_NO_EXPONENT;
    EL_SHARE(el_warp, head, p->n_heads) {
        joint = el_max(joint, exponents[head]);
    }
    joint = el_warp::reduce(joint, el_most());
    int32_t *out = el_open_row(pass, &p->out.view, row, joint);
    EL_SHARE(el_thread_block, i, width) {
        out[i] >>= el_amount(joint - exponents[i / v_dim]);
    }
}

#endif
