/* SPDX-License-Identifier: MIT */
/* Attention. A group of warps takes one head of one row: the whole block, or with heads enough to
 * fill the GPU, a single warp.
 *
 * Blocks of 32 keys are independent, so each warp takes the softmax and P.V of one, with a lane
 * for each key. Only their merge rounds, and so only that goes in order, on the group's first warp.
 */
#ifndef EL_ATTENTION_CUH
#define EL_ATTENTION_CUH

#include "el_entries.cuh"
#include "el_instructions.cuh"
#include "runtime/el_attention.h"

/* What a warp knows of its head, and of its block of keys. */
struct __align__(16) el_key_block {
    int16_t weights[EL_KEY_BLOCK], query[(EL_MOST_KEY_DIM + 7u) / 8u * 8u];
    const uint8_t *values[EL_KEY_BLOCK]; /* each slot's first entry */
    int32_t scores[EL_KEY_BLOCK];
    el_softmax_stats found;
    int32_t sums[EL_MOST_V_DIM], running[EL_MOST_V_DIM];
};

struct el_head_room {
    el_key_block blocks[EL_ATTENTION_WARPS];
};

/* One head of one row, on its way over the keys. Every thread keeps its own copy. */
struct el_head_reader : el_reader, el_running {
    uint32_t head;
    uint32_t member, members; /* warps. A member beyond those has no room, and only meets the others */
    el_key_block *own;
};

/* Where one position of one head is. Each lane finds its own, so keys may be scattered. */
struct el_slot {
    const uint8_t *block, *entries;
    int32_t scale;
};

static __device__ el_slot el_slot_of(const el_cache *cache, const el_pass *pass, uint32_t head,
    uint32_t stored)
{
    const uint32_t slot = stored % EL_KEY_BLOCK;
    const uint8_t *block = el_block(cache, pass, head, stored);
    const uint32_t start = el_slot_start(cache, slot) * el_entry_bytes(cache);
    const el_slot found = {block, block + EL_BLOCK_SCALES + start, el_block_scales(block)[slot]};
    return found;
}

static __device__ void el_gpu_load_query(el_head_reader *r, const el_view *view)
{
    const el_attention_params *p = r->p;
    const uint32_t dim = p->keys->dim;
    const int32_t *row = el_row(r->pass, view, r->row), *x = row + view->start + r->head * dim;
    const int32_t bits = el_bit_length((uint32_t)el_group_absmax<el_warp>(x, dim));
    const int32_t drop = 30 - p->query_bits;
    EL_SHARE(el_warp, i, dim + dim % 2u) {
        const int32_t high = i < dim ? el_shift_up(x[i], 30 - bits) >> 15 : 0;
        r->own->query[i] = (int16_t)((high * p->scale + (1 << (drop - 1))) >> drop);
    }
    r->shift = 128 - EL_SCORE_BITS - (row[0] + bits + 15 + p->scale_exponent - p->query_bits);
    __syncwarp();
}

/* A warp reads the positions from `first` to `end`, which lie in one block. */
static __device__ void el_gpu_read_block(const el_head_reader *r, uint32_t first, uint32_t end)
{
    const el_attention_params *p = r->p;
    el_key_block *block = r->own;
    const uint32_t lane = el_warp::rank(), own = first - first % EL_KEY_BLOCK + lane;
    const bool inside = own >= first && own < end;
    const uint32_t stored = el_stored(&r->place, inside ? own : first); /* a spare lane has no weight */
    const el_slot key = el_slot_of(p->keys, r->pass, r->key_head, stored);
    const el_slot value = el_slot_of(p->values, r->pass, r->value_head, stored);
    EL_SHARE(el_warp, line, r->members > 1u ? p->values->block_bytes / EL_FETCH_BYTES : 0u) {
        el_prefetch(value.block + line * EL_FETCH_BYTES); /* no other row has brought them in */
    }

    int32_t score = EL_MASKED;
    if (inside) {
        const int32_t dot = el_dot_key(p->keys, block->query, key.entries);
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
    found.total = (uint32_t)el_warp::reduce(exp_score, el_sum());
    block->weights[lane] = (int16_t)((exp_score * factor + (1 << 14)) >> 15);
    block->values[lane] = value.entries;
    if (lane == 0) {
        block->found = found;
    }
    __syncwarp();

    /* A question is stored apart from the state before it, and a ring apart from its kept tokens. */
    const uint32_t last = el_stored(&r->place, end - 1u), n_keep = p->values->n_keep;
    const bool is_whole = last == end - 1u && (first >= n_keep || last < n_keep);
    EL_SHARE(el_warp, i, p->v_dim) {
        block->sums[i] =
            el_dot_values(p->values, block->weights, block->values, is_whole ? value.block : NULL, i);
    }
}

/* A lane reads back only those of the running sums that it wrote. */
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
    EL_SHARE(el_warp, i, r->p->v_dim) {
        r->own->running[i] = (r->own->running[i] >> keep) + (block->sums[i] >> drop);
    }
}

static __device__ void el_gpu_read_keys(el_head_reader *r, const el_view *q, uint32_t first,
    uint32_t end)
{
    const uint32_t blocks = el_blocks_between(first, end);
    if (r->member < el_least(blocks, r->members)) {
        el_gpu_load_query(r, q);
    }
    for (uint32_t done = 0; done < blocks; done += r->members) {
        const uint32_t count = el_least(blocks - done, r->members);
        const uint32_t start = (first / EL_KEY_BLOCK + done + r->member) * EL_KEY_BLOCK;
        if (r->member < count) {
            el_gpu_read_block(r, start > first ? start : first, el_least(start + EL_KEY_BLOCK, end));
        }
        if (r->members > 1u) {
            __syncthreads();
        }
        for (uint32_t i = 0; i < count && r->member == 0; i++) {
            el_gpu_merge(r, r->own + i);
        }
        if (r->members > 1u) {
            __syncthreads();
        } else {
            __syncwarp(); /* a reduction will hold the lanes back too, but it orders no memory */
        }
    }
}

/* Writes the head's mantissas, and returns their exponent. */
static __device__ int32_t el_gpu_finish_head(el_head_reader *r, int32_t *out)
{
    const el_attention_params *p = r->p;
    if (EL_MAY_MASK && r->sum_exponent == EL_NOTHING) {
        EL_SHARE(el_warp, i, p->v_dim) {
            out[i] = 0;
        }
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
    EL_SHARE(el_warp, i, p->v_dim) {
        out[i] = el_mul_q16(r->own->running[i], reciprocal);
    }
    const int32_t exponent = r->sum_exponent - r->total_exponent + r->headroom;
    return el_max(exponent + 2 - el_unit_bits(p->values) - extra, EL_NO_EXPONENT);
}

/* A task is one head, or else a head for each warp. The last rows have the most keys, so they go
 * first. */
static __device__ void el_gpu_attention(const el_attention_params *p, const el_pass *pass,
    uint32_t task, bool by_warps, el_head_room *room)
{
    const uint32_t warp = el_warp::index(), heads = p->n_heads;
    const uint32_t unit = by_warps ? task * EL_ATTENTION_WARPS + warp : task;
    el_head_reader r;
    r.member = by_warps ? 0u : warp;
    r.members = by_warps ? 1u : EL_ATTENTION_WARPS;
    if ((r.members == 1u && warp >= EL_ATTENTION_WARPS) ||
        unit >= (pass->end_row - pass->first_row) * heads) {
        return;
    }
    r.own = room->blocks + el_least(warp, EL_ATTENTION_WARPS - 1u);
    r.p = p;
    r.pass = pass;
    r.row = pass->end_row - 1u - unit / heads;
    r.head = unit % heads;
    r.key_head = r.head / p->key_share;
    r.value_head = r.head / p->value_share;
    r.place = el_place_of(pass, r.row);
    r.span = el_span_of(&p->mask, pass, &r.place);

    const uint32_t pinned = EL_USES(ENDLESS) ? el_least(p->pinned, r.span.end) : 0u;
    const uint32_t first = r.span.first > pinned ? r.span.first : pinned;
    const uint32_t blocks = el_blocks_between(0, pinned) + el_blocks_between(first, r.span.end);
    r.headroom = el_max(el_bit_length(blocks - 1u) - (el_is_int16(p->values) ? 0 : 3), 0);
    r.sum_exponent = r.total_exponent = EL_NOTHING;
    r.total = 0;
    EL_SHARE(el_warp, i, r.member == 0 ? p->v_dim : 0u) {
        r.own->running[i] = 0;
    }
#pragma unroll 1
    for (uint32_t part = pinned ? 0u : 1u; part < 2u; part++) { /* any pinned keys, then the rest */
        r.origin = part ? r.place.position : el_least(r.place.position, pinned + p->mask.window - 1u);
        el_gpu_read_keys(&r, part ? &p->q : &p->pinned_q, part ? first : 0u,
            part ? r.span.end : pinned);
    }
    if (r.member == 0) {
        int32_t *out = el_row(pass, &p->out.view, r.row) + EL_HEADER;
        const int32_t exponent = el_gpu_finish_head(&r, out + r.head * p->v_dim);
        if (el_warp::rank() == 0) {
            out[p->out.width + r.head] = exponent;
        }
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
    el_fill<el_thread_block>(out, width,
        [&](uint32_t i) { return out[i] >> el_amount(joint - exponents[i / v_dim]); });
}

#endif
