/* SPDX-License-Identifier: MIT */
/* Delta. The rows of S are independent, so a task takes some of one head's through the tokens in
 * order. A warp takes a row at a time, and a lane keeps to its own columns. */
#ifndef EL_DELTA_CUH
#define EL_DELTA_CUH

#include "el_thread_group.cuh"
#include "runtime/el_delta.h"

#define EL_DELTA_ROWS (4u * EL_WARPS) /* of a task */

struct el_delta_room {
    int32_t k[EL_MOST_DELTA_DIM], q[EL_MOST_DELTA_DIM];
};

static uint32_t el_delta_tasks(const el_delta_params *p)
{
    return p->n_heads * ((p->value_dim - 1u) / EL_DELTA_ROWS + 1u);
}

/* As el_delta_update. Before the first token, S reads as zeros. */
static __device__ void el_gpu_delta_row(const el_delta_params *p, const el_pass *pass, uint32_t row,
    uint32_t head, const el_delta_head &h, uint32_t i)
{
    const uint32_t size = p->key_dim, at = head * p->value_dim + i;
    int32_t *to = h.to + (size_t)i * p->memory.stride;
    const int32_t *from = h.from ? h.from + (size_t)i * p->memory.stride : NULL;
    const int32_t exponent = from ? from[0] : 0;
    int64_t sum = 0;
    int32_t absmax = 0;
#pragma unroll 4
    EL_EACH(el_warp, column, from ? size : 0u) {
        const int32_t x = from[EL_HEADER + column];
        sum += el_mul_q16(x, h.k[column]);
        absmax = el_max(absmax, x ^ (x >> 31));
    }
    const int32_t held = (int32_t)(el_warp::reduce(sum, el_sum()) >> 9);
    const el_extent of_old = el_extent_of_one(el_warp::reduce(absmax, el_most()), exponent);

    const int32_t *v_row = el_row(pass, &p->v, row), v = v_row[p->v.start + at];
    const int32_t recalled = (int32_t)(((int64_t)held * h.decay) >> 30);
    const el_extent of_v = el_extent_of_one(v, v_row[0]);
    const el_extent of_recalled = el_extent_of_one(recalled, exponent + 10);
    const int32_t joint = el_max(of_v.top, of_recalled.top) + 1;
    const int32_t lack = el_aligned(v, of_v, joint) - el_aligned(recalled, of_recalled, joint);
    const int32_t change = el_mul_q16(lack, h.beta);
    const el_extent of_change = el_extent_of_one(change, joint - 29);
    const int32_t top = el_max(of_old.top, of_change.top) + 1;

    sum = 0;
    EL_SHARE(el_warp, column, size) {
        int32_t x = from ? from[EL_HEADER + column] : 0;
        const el_shifted_operand old = {&x, of_old.up, el_down_to(of_old, top)};
        el_delta_blend(old, h.decay, h.k + column, el_aligned(change, of_change, top), 1, &x);
        to[EL_HEADER + column] = x;
        sum += el_mul_q16(x, h.q[column]);
    }
    sum = el_warp::reduce(sum, el_sum());
    if (el_warp::rank() == 0) {
        int32_t *out = el_row(pass, &p->out.view, row) + EL_HEADER + at;
        to[0] = top - 30;
        out[0] = (int32_t)(sum >> 9);
        out[p->out.width] = top - 20;
    }
}

static __device__ void el_gpu_delta(const el_delta_params *p, const el_pass *pass, uint32_t task,
    el_delta_room *room)
{
    const uint32_t head = task % p->n_heads, first = task / p->n_heads * EL_DELTA_ROWS;
    const uint32_t end = el_least(first + EL_DELTA_ROWS, p->value_dim);
    const uint32_t start = head / p->key_share * p->key_dim;
    for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
        el_delta_head h = el_delta_open(p, pass, row, head);
        h.k = room->k;
        h.q = room->q;
        const int32_t *k = el_row(pass, &p->k, row), *q = el_row(pass, &p->q, row);
        EL_SHARE(el_thread_block, i, p->key_dim) {
            room->k[i] = el_delta_fixed(k, p->k.start + start + i, 15, EL_DELTA_UNIT);
            room->q[i] = el_delta_fixed(q, p->q.start + start + i, 15, EL_DELTA_UNIT);
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t i = first + el_warp::index(); i < end; i += EL_WARPS) {
            el_gpu_delta_row(p, pass, row, head, h, i);
        }
        __syncthreads();
    }
}

/* Brings a token's values onto one exponent. */
static __device__ void el_gpu_finish_delta(const el_delta_params *p, const el_pass *pass,
    uint32_t row)
{
    const uint32_t width = p->out.width;
    int32_t *out = el_row(pass, &p->out.view, row) + EL_HEADER, top = EL_NO_EXPONENT;
    EL_SHARE(el_thread_block, i, width) {
        top = el_max(top, el_extent_of_one(out[i], out[width + i]).top);
    }
    top = el_thread_block::reduce(top, el_most());
    el_open_row(pass, &p->out.view, row, top - 30);
    EL_SHARE(el_thread_block, i, width) {
        out[i] = el_aligned(out[i], el_extent_of_one(out[i], out[width + i]), top);
    }
}

#endif
