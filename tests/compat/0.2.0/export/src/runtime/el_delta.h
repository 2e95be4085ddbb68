/* SPDX-License-Identifier: MIT */
/* Delta: the gated delta rule. Each head keeps a matrix S, which starts as zeros:
 *
 *   S = S * exp(-rate * softplus(step));  S = S + outer(beta * (v - S k), k);  out = S q
 *
 * A row of S gives one output, depends on no other row, and has its own exponent. An output row is
 * followed by each value's exponent, until `finish` has brought them onto one.
 */
#ifndef EL_DELTA_H
#define EL_DELTA_H

#include "el_align.h"
#include "el_delta_loops.h"
#include "el_place.h"

typedef struct {
    el_output out;
    el_view q, k, v, beta, step, rate;
    el_view memory; /* the rows of every S. Scoring has them twice: the state's, then a question's */
    el_view work;   /* for each head, its k and then its q with 15 fractional bits */
    el_address log1p; /* a table of log(1 + u) / u */
    el_count n_heads, key_share, key_dim, value_dim;
} el_delta_params;

/* One head at one token. */
typedef struct {
    const int32_t *k, *q;
    const int32_t *from; /* the head's S, or null before the first token */
    int32_t *to;
    int32_t decay; /* with 30 fractional bits */
    int32_t beta;
} el_delta_head;

#define EL_DELTA_UNIT 32767
#define EL_DELTA_STEP_BITS 22

/* A row's value rounded to that many fractional bits, and held to the limit. */
static inline int32_t el_delta_fixed(const int32_t *row, uint32_t at, int32_t bits, int32_t limit)
{
    const int32_t left = row[0] + bits + 1;
    const int64_t halves =
        left > 0 ? row[at] * ((int64_t)1 << el_amount(left)) : row[at] >> el_amount(-left);
    return ((int32_t)el_clamp64(halves, -2 * limit, 2 * limit) + 1) >> 1;
}

/* From 22 fractional bits to 30: three terms of the series at x / 256, squared eight times. */
static inline int32_t el_exp_of_minus(int64_t x)
{
    const int32_t small = (int32_t)el_clamp64(x, 0, 32 << EL_DELTA_STEP_BITS);
    int32_t result = (1 << 30) - small + (int32_t)(((int64_t)small * small) >> 31);
    for (uint32_t i = 0; i < 8u; i++) {
        result = (int32_t)(((int64_t)result * result) >> 30);
    }
    return result;
}

static inline int32_t el_delta_decay(const el_delta_params *p, const el_pass *pass, uint32_t row,
    uint32_t head)
{
    const int32_t *rate = el_row(pass, &p->rate, row);
    const int32_t step = el_delta_fixed(el_row(pass, &p->step, row), p->step.start + head,
        EL_DELTA_STEP_BITS, 128 << EL_DELTA_STEP_BITS);
    const int32_t tail = el_exp_of_minus(step < 0 ? -step : step);
    const int32_t ratio = el_lookup((const int16_t *)el_constant(pass, p->log1p),
        el_least((uint32_t)tail >> 14, 65535u));
    const int64_t softplus = (int64_t)el_max(step, 0) * 256 + (((int64_t)tail * ratio) >> 15);
    const int64_t product = softplus * (rate[p->rate.start + head] >> 6);
    return el_clamp(el_exp_of_minus(product >> el_clamp(2 - rate[0], 0, 62)), 0, (1 << 30) - 1);
}

/* Writes entry `i` of a head's k and q to its work. */
static inline void el_delta_narrow(const el_delta_params *p, const el_pass *pass, uint32_t row,
    uint32_t head, uint32_t i)
{
    const uint32_t at = el_quotient(head, p->key_share) * p->key_dim + i;
    int32_t *work = el_row(pass, &p->work, head);
    work[i] = el_delta_fixed(el_row(pass, &p->k, row), p->k.start + at, 15, EL_DELTA_UNIT);
    work[p->key_dim + i] =
        el_delta_fixed(el_row(pass, &p->q, row), p->q.start + at, 15, EL_DELTA_UNIT);
}

static inline el_delta_head el_delta_open(const el_delta_params *p, const el_pass *pass,
    uint32_t row, uint32_t head)
{
    const el_place place = el_place_of(pass, row);
    const int asks = EL_USES(SCORING) && pass->packed && place.position >= place.state_end;
    const uint32_t first = head * p->value_dim;
    el_delta_head h;
    h.k = el_row(pass, &p->work, head);
    h.q = h.k + p->key_dim;
    h.to = el_row(pass, &p->memory, asks ? first + p->out.width : first);
    h.from = asks && place.position == place.state_end ? el_row(pass, &p->memory, first) : h.to;
    h.from = place.position ? h.from : NULL;
    h.decay = el_delta_decay(p, pass, row, head);
    h.beta = el_delta_fixed(el_row(pass, &p->beta, row), p->beta.start + head, 15, EL_DELTA_UNIT);
    return h;
}

/* Updates row `i` of a head's S, and writes its output. */
static inline void el_delta_update(const el_delta_params *p, const el_pass *pass, uint32_t row,
    uint32_t head, const el_delta_head *h, uint32_t i)
{
    const uint32_t size = p->key_dim, at = head * p->value_dim + i;
    int32_t *to = h->to + (size_t)i * p->memory.stride;
    const int32_t *from = h->from ? h->from + (size_t)i * p->memory.stride : to;
    for (uint32_t word = 0; !h->from && word < EL_HEADER + size; word++) {
        to[word] = 0;
    }

    const int32_t *v_row = el_row(pass, &p->v, row), v = v_row[p->v.start + at];
    const int32_t held = el_delta_dot(from + EL_HEADER, h->k, size);
    const int32_t recalled = (int32_t)(((int64_t)held * h->decay) >> 30);
    const el_extent of_v = el_extent_of_one(v, v_row[0]);
    const el_extent of_recalled = el_extent_of_one(recalled, from[0] + 10);
    const int32_t joint = el_max(of_v.top, of_recalled.top) + 1;
    const int32_t lack = el_aligned(v, of_v, joint) - el_aligned(recalled, of_recalled, joint);
    const int32_t change = el_mul_q16(lack, h->beta);

    const el_extent of_old = el_extent_of(from + EL_HEADER, size, from[0]);
    const el_extent of_change = el_extent_of_one(change, joint - 29);
    const int32_t top = el_max(of_old.top, of_change.top) + 1;
    const el_shifted_operand old = {from + EL_HEADER, of_old.up, el_down_to(of_old, top)};
    el_delta_blend(old, h->decay, h->k, el_aligned(change, of_change, top), size, to + EL_HEADER);
    to[0] = top - 30;

    int32_t *out = el_row(pass, &p->out.view, row) + EL_HEADER + at;
    out[0] = el_delta_dot(to + EL_HEADER, h->q, size);
    out[p->out.width] = top - 20;
}

/* A unit is a head, which takes the tokens in order. */
static void el_delta_run(const void *params, const el_pass *pass, uint32_t first, uint32_t end)
{
    const el_delta_params *p = (const el_delta_params *)params;
    for (uint32_t head = first; head < end; head++) {
        for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
            const el_delta_head h = el_delta_open(p, pass, row, head);
            for (uint32_t i = 0; i < p->key_dim; i++) {
                el_delta_narrow(p, pass, row, head, i);
            }
            for (uint32_t i = 0; i < p->value_dim; i++) {
                el_delta_update(p, pass, row, head, &h, i);
            }
        }
    }
}

static void el_delta_finish(const void *params, const el_pass *pass)
{
    const el_delta_params *p = (const el_delta_params *)params;
    const uint32_t width = p->out.width;
    for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
        int32_t *words = el_row(pass, &p->out.view, row), *out = words + EL_HEADER;
        int32_t top = EL_NO_EXPONENT;
        for (uint32_t i = 0; i < width; i++) {
            top = el_max(top, el_extent_of_one(out[i], out[width + i]).top);
        }
        for (uint32_t i = 0; i < width; i++) {
            out[i] = el_aligned(out[i], el_extent_of_one(out[i], out[width + i]), top);
        }
        words[0] = top - 30;
    }
}

static const el_op el_delta = {el_delta_run, el_delta_finish, el_trace_row, 0};

#endif
