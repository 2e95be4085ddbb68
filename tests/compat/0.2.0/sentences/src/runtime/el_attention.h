/* SPDX-License-Identifier: MIT */
/* Attention: a softmax over cached keys, taken online in blocks of 32 positions.
 *
 * A block's weights are relative to its own best score, rounded up to a power of two, so blocks
 * merge by shifts alone. Each query head finds its own exponent, and the finish puts them all on
 * the row's. Heads that share their keys and values go over them together.
 */
#ifndef EL_ATTENTION_H
#define EL_ATTENTION_H

#include "el_absmax.h"
#include "el_scattered.h"
#include "el_shift.h"
#include "el_softcap.h"
#include "el_block_softmax.h"
#include "el_plain_softmax.h"
#include "el_sweep.h"

#define EL_NOTHING (-(1 << 30)) /* the exponent of a running sum before its first key */
/* Without these, a query reads its heads' blocks in the order that they are stored, from slot 0. */
#define EL_MAY_JUMP (EL_USES(WINDOW) || EL_USES(PREFIX) || EL_USES(ENDLESS))
#define EL_IS_PLAIN \
    !(EL_MAY_JUMP || EL_MAY_MASK || EL_USES(SOFTCAP) || EL_USES(ALIBI) || EL_USES(CACHE_INT16))

typedef struct {
    el_output out; /* the heads' exponents follow the mantissas */
    el_view q;
    el_view work; /* for each head: an el_running, its 16-bit query, and from `start` spare sums */
    const el_cache *keys, *values;
    el_address exp2;
    el_attention_mask mask;
    int16_t scale, scale_exponent, query_bits;
    el_count n_heads, v_dim;
    el_count key_share, value_share; /* how many query heads read one head of each cache */
    el_count pinned;   /* leading positions that stay visible to every query, through pinned_q */
    el_view pinned_q;
    el_view selection; /* an Indexer, or at EL_NOWHERE */
    el_address slopes, sinks;
    el_softcap cap;
} el_attention_params;

/* One head's way through the softmax. */
typedef struct {
    int32_t shift; /* from a dot product to a score, before the key's exponent */
    int32_t sum_exponent, total_exponent;
    uint32_t total;
} el_running;

/* The heads of one row that read the same keys and values. */
typedef struct {
    const el_attention_params *p;
    const el_pass *pass;
    const int16_t *exp2;
    el_place place;
    el_span span;
    uint32_t row, first_head, end_head, key_head, value_head;
    uint32_t origin;              /* the position that ALiBi measures from */
    const uint8_t *keys, *values; /* the blocks that they are at */
    const uint8_t *first_keys, *first_values;
    int32_t *work, *sums;         /* of the first head */
    int32_t headroom;             /* bits that keep the sum of all blocks within 32 */
} el_reader;

/* A block of int8 values sums to under 2^27, and one of int16 values to 2^30. */
static inline int32_t el_unit_bits(const el_cache *values)
{
    return el_is_int16(values) ? 14 : 10;
}

/* A cache that holds the keys too has values that are only their start. */
static inline uint32_t el_value_dim(const el_attention_params *p)
{
    return EL_USES(SHARED_CACHE) ? p->v_dim : el_dim(p->values);
}

static inline el_running *el_running_of(int32_t *work)
{
    return (el_running *)(void *)work;
}

static inline int16_t *el_query_of(int32_t *work)
{
    return (int16_t *)(void *)(el_running_of(work) + 1);
}

static inline void el_load_queries(const el_reader *r, const el_view *view)
{
    const el_attention_params *p = r->p;
    const uint32_t dim = el_dim(p->keys);
    const int32_t *row = el_row(r->pass, view, r->row);
    const int32_t *x = row + view->start + r->first_head * dim;
    const int32_t shift = 128 - EL_SCORE_BITS - (row[0] + 15 + p->scale_exponent - p->query_bits);
    int32_t *work = r->work;
    uint32_t head = r->first_head;
    do {
        const int32_t bits = el_magnitude(x, dim);
        el_running_of(work)->shift = shift - bits;
        el_narrow_query(p->keys, x, 30 - bits, p->scale, 30 - p->query_bits, el_query_of(work));
        x += dim;
        work += p->work.stride;
    } while (++head < r->end_head);
}

/* The softcap, then the masks and ALiBi. */
static inline void el_adjust_scores(const el_reader *r, uint32_t head, uint32_t first,
    uint32_t end, int32_t *scores)
{
    const el_attention_params *p = r->p;
    const int capped = EL_USES(SOFTCAP) && p->cap.table, sloped = EL_USES(ALIBI) && p->slopes;
    const int masked =
        (EL_USES(MASK) && p->mask.additive) || (EL_USES(SCORING) && r->span.both_ways);
    uint32_t chosen = UINT32_MAX;
    if (EL_USES(SELECTION) && p->selection.at) {
        chosen = (uint32_t)el_row(r->pass, &p->selection, r->row)[first / EL_KEY_BLOCK];
    }
    if (!capped && !sloped && !masked && chosen == UINT32_MAX) {
        return;
    }
    for (uint32_t key = first; key < end; key++) {
        const uint32_t slot = key % EL_KEY_BLOCK;
        const int32_t bias = el_mask_bias(&p->mask, r->pass, &r->place, &r->span, key);
        int64_t score =
            (int64_t)bias + (capped ? el_cap(&p->cap, r->pass, scores[slot]) : scores[slot]);
        if (sloped) {
            const int64_t slope = ((const int32_t *)el_constant(r->pass, p->slopes))[head];
            score -= (slope * (key < r->origin ? r->origin - key : key - r->origin)) >> 16;
        }
        scores[slot] = bias == EL_MASKED || !((chosen >> slot) & 1u)
                           ? EL_MASKED
                           : (int32_t)el_clamp64(score, -INT32_MAX, INT32_MAX);
    }
}

static inline void el_add_to_total(el_running *run, uint32_t exp_score, int32_t exponent)
{
    const int32_t rise = exponent - run->total_exponent;
    if (rise > 0) {
        run->total = (run->total >> el_amount(rise)) + exp_score;
        run->total_exponent = exponent;
    } else {
        run->total += exp_score >> el_amount(-rise);
    }
}

/* Adds a block to a head's total, and says how its sums join the head's. */
static inline el_merge el_join_block(const el_reader *r, el_running *run, el_softmax_stats found)
{
    const int32_t exponent = (found.best >> EL_SCORE_BITS) + found.largest - 128;
    const int32_t rise = exponent - run->sum_exponent;
    el_merge merge = {el_value_dim(r->p), 0, r->headroom};
    if (rise > 0) {
        merge.keep = el_amount(rise);
        run->sum_exponent = exponent;
    } else {
        merge.drop = el_amount(r->headroom - rise);
    }
    el_add_to_total(run, found.total, found.best >> EL_SCORE_BITS);
    return merge;
}

static inline uint32_t el_first_slot(uint32_t first)
{
    return EL_MAY_JUMP ? first % EL_KEY_BLOCK : 0u;
}

/* Some kernels sum the values for two heads at once. A mask might leave only one of them. */
#ifdef EL_VALUES_FOR_TWO
#define EL_MAY_PAIR (EL_USES(SHARED_HEADS) && !EL_MAY_MASK && !EL_USES(SHARED_CACHE))
#else
#define EL_MAY_PAIR 0
/* Never reached. It reads `shifts`, or nvcc would warn that nothing does. */
#define el_accumulate_for_two(block, first, end, weights, shifts, dim, sums) \
    (void)el_max(*(shifts), 0)
#endif

static inline int el_takes_pairs(const el_attention_params *p)
{
    return EL_MAY_PAIR && !el_is_int16(p->values) && el_dim(p->values) % 2u == 0u;
}

/* Positions `first` to `end` lie in one block. */
static inline void el_read_block(const el_reader *r, uint32_t first, uint32_t end)
{
    const el_attention_params *p = r->p;
    const uint32_t low = el_first_slot(first), high = low + (end - first);
    const int scattered = el_is_scattered(p->keys, &r->place, first, end);
    const el_stretch values = {p->values, r->pass, &r->place, r->value_head, first, end};
    const uint16_t *scales = el_block_scales(r->values);
    int32_t scores[EL_KEY_BLOCK], *work = r->work, *sums = r->sums;
    el_block_weights weights[1 + EL_MAY_PAIR], gathered;
    int32_t shifts[4];

    if (scattered) {
        el_gather_scales(&values, (uint16_t *)gathered.of);
        scales = (const uint16_t *)gathered.of;
    }
#ifdef EL_SOFTMAX_BY_FACTORS /* the kernels do the part that the heads share only once */
    el_factors factors;
#ifdef EL_PLAIN_SOFTMAX
    const int32_t largest = EL_IS_PLAIN ? el_plain_factors(scales, high, factors.of) : 0;
    if (!EL_IS_PLAIN)
#endif
    {
        scales = el_find_factors(scales, low, high, el_unit_bits(p->values), &factors);
    }
#endif
    uint32_t head = r->first_head, second = 0; /* 1 for the second head of a pair */
    do {
        el_running *run = el_running_of(work);
        int16_t *const own = weights[second].of;
        el_softmax_stats found;
#ifdef EL_PLAIN_SOFTMAX
        if (EL_IS_PLAIN) {
            found = el_plain_softmax(p->keys, r->keys, high, el_query_of(work), run->shift, scores,
                factors.of, r->exp2, own);
            found.largest = largest;
        } else
#endif
        {
            if (scattered) {
                const el_stretch keys = {p->keys, r->pass, &r->place, r->key_head, first, end};
                el_gather_scores(&keys, el_query_of(work), run->shift, scores);
            } else {
                el_score_keys(p->keys, r->keys, low, high, el_query_of(work), run->shift, scores);
            }
            el_adjust_scores(r, head, first, end, scores);
            found =
                el_block_softmax(scores, scales, low, high, r->exp2, el_unit_bits(p->values), own);
        }
        if (!EL_MAY_MASK || found.best != EL_MASKED) {
            const el_merge merge = el_join_block(r, run, found);
            if (scattered) {
                el_gather_values(&values, own, merge, work + p->work.start, sums);
            } else if (el_takes_pairs(p) && (second || head + 1u < r->end_head)) {
                shifts[2u * second] = merge.keep;
                shifts[2u * second + 1u] = merge.drop;
                if (second) {
                    el_accumulate_for_two(r->values, low, high, weights, shifts, merge.count,
                        sums - merge.count);
                }
                second ^= 1u;
            } else {
                el_accumulate_values(p->values, r->values, low, high, own, merge, sums);
            }
        }
        work += p->work.stride;
        sums += el_value_dim(p);
    } while (++head < r->end_head);
}

#ifdef EL_SWEEP_BLOCKS
/* Whether scores go to the softmax as they are, from keys in their own layout. */
static inline int el_may_sweep(const el_reader *r)
{
    const el_attention_params *p = r->p;
    return !(EL_USES(SOFTCAP) && p->cap.table) && !(EL_USES(ALIBI) && p->slopes) &&
           !(EL_USES(MASK) && p->mask.additive) && !(EL_USES(SCORING) && r->span.both_ways) &&
           !(EL_USES(SELECTION) && p->selection.at) &&
           !(EL_USES(SHARED_CACHE) && p->keys->lane_slots == 2u);
}

/* Reads the next few blocks at once, as far as they are whole. Returns how many that was. */
static inline uint32_t el_read_sweep(const el_reader *r, uint32_t first, uint32_t end)
{
    const el_attention_params *p = r->p;
    el_sweep s;
    if (el_first_slot(first) || !el_may_sweep(r)) {
        return 0;
    }
    s.keys = p->keys;
    s.values = p->values;
    for (s.n_blocks = 0; s.n_blocks < EL_SWEEP_BLOCKS && end - first >= EL_KEY_BLOCK &&
                         !el_is_scattered(p->keys, &r->place, first, first + EL_KEY_BLOCK);
         s.n_blocks++, first += EL_KEY_BLOCK) {
        s.key_blocks[s.n_blocks] = el_block(p->keys, r->pass, r->key_head, first);
        s.value_blocks[s.n_blocks] = el_block(p->values, r->pass, r->value_head, first);
    }
    const uint32_t n_heads = s.n_blocks ? r->end_head - r->first_head : 0u, dim = el_value_dim(p);
    const size_t stride = p->work.stride;
    for (uint32_t done = 0; done < n_heads; done += s.n_heads) {
        int32_t *const work = r->work + done * stride;
        s.n_heads = el_least(n_heads - done, EL_MOST_HEADS);
        s.n_heads -= n_heads - done == EL_MOST_HEADS + 1u; /* so that none is left alone */
        for (uint32_t head = 0; head < s.n_heads; head++) {
            s.shifts[head] = el_running_of(work + head * stride)->shift;
        }
        el_sweep_keys(&s, el_query_of(work), 2u * stride, r->exp2, el_unit_bits(p->values));
        for (uint32_t head = 0; head < s.n_heads; head++) {
            for (uint32_t b = 0; b < s.n_blocks; b++) {
                s.merges[b][head] =
                    el_join_block(r, el_running_of(work + head * stride), s.found[b][head]);
            }
        }
        el_sweep_values(&s, dim, r->sums + done * dim);
    }
    return s.n_blocks;
}
#endif

static inline uint32_t el_blocks_between(uint32_t first, uint32_t end)
{
    return first < end ? (end - 1u) / EL_KEY_BLOCK - first / EL_KEY_BLOCK + 1u : 0u;
}

EL_HOT static inline void el_read_keys(el_reader *r, const el_view *q, uint32_t first, uint32_t end)
{
    const el_attention_params *p = r->p;
    const uint32_t key_bytes = p->keys->block_bytes, value_bytes = p->values->block_bytes;
    el_load_queries(r, q);
    r->keys = r->first_keys;
    r->values = r->first_values;
    while (first < end) {
#ifdef EL_SWEEP_BLOCKS
        const uint32_t swept = el_read_sweep(r, first, end);
        if (swept) {
            first += swept * EL_KEY_BLOCK;
            r->keys += (size_t)swept * key_bytes;
            r->values += (size_t)swept * value_bytes;
            continue;
        }
#endif
        const uint32_t stop = el_least(first - el_first_slot(first) + EL_KEY_BLOCK, end);
        if (EL_MAY_JUMP) {
            r->keys = el_block(p->keys, r->pass, r->key_head, first);
            r->values = el_block(p->values, r->pass, r->value_head, first);
        }
        el_read_block(r, first, stop);
        first = stop;
        r->keys += key_bytes;
        r->values += value_bytes;
    }
}

/* Turns a head's sums into its mantissas, and returns their exponent. */
static inline int32_t el_conclude(const el_reader *r, uint32_t head, el_running *run, int32_t *sums)
{
    const el_attention_params *p = r->p;
    if (EL_MAY_MASK && run->sum_exponent == EL_NOTHING) {
        return EL_NO_EXPONENT;
    }
    if (EL_USES(SINK) && p->sinks) {
        const int32_t sink = ((const int32_t *)el_constant(r->pass, p->sinks))[head];
        if (sink != EL_MASKED) {
            el_add_to_total(run, (uint32_t)el_exp_score(r->exp2, sink, sink),
                sink >> EL_SCORE_BITS);
        }
    }
    const int32_t extra = el_bit_length(run->total) - 15;
    const int32_t exponent = run->sum_exponent - run->total_exponent + r->headroom - extra;
    el_divide_sums(sums, el_value_dim(p),
        (int32_t)el_quotient((1u << 29) - 1u, run->total >> extra));
    return el_max(exponent + 2 - el_unit_bits(p->values), EL_NO_EXPONENT);
}

static inline void el_attend(el_reader *r, int32_t *exponents)
{
    const el_attention_params *p = r->p;
    const uint32_t pinned = EL_USES(ENDLESS) ? el_least(p->pinned, r->span.end) : 0u;
    const uint32_t first = r->span.first > pinned ? r->span.first : pinned, dim = el_value_dim(p);
    const uint32_t blocks = el_blocks_between(0, pinned) + el_blocks_between(first, r->span.end);
    int32_t *work = r->work, *sums = r->sums;
    uint32_t head = r->first_head;
    r->headroom = el_bit_length((blocks - 1u) >> (el_is_int16(p->values) ? 0 : 3));
    do {
        el_running *run = el_running_of(work);
        run->sum_exponent = run->total_exponent = EL_NOTHING;
        run->total = 0;
        for (uint32_t i = 0; i < dim; i++) {
            sums[i] = 0;
        }
        work += p->work.stride;
        sums += dim;
    } while (++head < r->end_head);

    if (pinned) {
        r->origin = el_least(r->place.position, pinned + p->mask.window - 1u);
        el_read_keys(r, &p->pinned_q, 0, pinned);
    }
    r->origin = r->place.position;
    el_read_keys(r, &p->q, first, r->span.end);
    do {
        work -= p->work.stride;
        sums -= dim;
        head--;
        exponents[head] = el_conclude(r, head, el_running_of(work), sums);
    } while (head > r->first_head);
}

/* Some heads of some rows. From `work_row` on, each head has a row of `work` to itself. */
static inline void el_attend_heads(const el_attention_params *p, const el_pass *pass,
    uint32_t first, uint32_t end, uint32_t work_row, uint32_t first_row, const uint32_t *end_row)
{
    int32_t *const outs = el_row(pass, &p->out.view, 0) + EL_HEADER;
    const uint8_t *keys = el_block(p->keys, pass, 0, 0), *values = el_block(p->values, pass, 0, 0);
    const size_t key_bytes = el_head_bytes(p->keys, 0), value_bytes = el_head_bytes(p->values, 0);
    el_reader r;
    r.p = p;
    r.pass = pass;
    r.exp2 = (const int16_t *)el_constant(pass, p->exp2);
    r.work = el_row(pass, &p->work, work_row);
    for (r.first_head = first; r.first_head < end; r.first_head = r.end_head) {
        r.key_head = el_quotient(r.first_head, p->key_share);
        r.value_head = el_quotient(r.first_head, p->value_share);
        r.end_head = el_least(
            el_least((r.key_head + 1u) * p->key_share, (r.value_head + 1u) * p->value_share), end);
        r.first_keys = keys + r.key_head * key_bytes;
        r.first_values = values + r.value_head * value_bytes;
        r.row = first_row;
        do {
            int32_t *out = outs + (size_t)r.row * p->out.view.stride;
            r.place = el_place_of(pass, r.row);
            r.span = el_span_of(&p->mask, pass, &r.place);
            r.sums = out + r.first_head * el_value_dim(p);
            el_attend(&r, out + p->out.width);
        } while (++r.row < *end_row);
    }
}

#ifdef EL_ROW_SLICES
/* For a pool of threads, a unit is a slice of the rows for all the heads of one key head. That
 * keeps those heads together, and is fine enough to share evenly. Where too few slices would have a
 * row, the units stand for equal shares of the query heads. */
static void el_attention_run(const void *params, const el_pass *pass, uint32_t first, uint32_t end)
{
    const el_attention_params *p = (const el_attention_params *)params;
    const uint32_t share = p->key_share, rows = pass->end_row - pass->first_row;
    const uint32_t slices = share > EL_ROW_SLICES ? share : EL_ROW_SLICES;
    if (p->n_heads / share * rows < EL_ROW_SLICES) {
        const uint32_t head = (first * share + slices - 1u) / slices;
        el_attend_heads(p, pass, head, (end * share + slices - 1u) / slices, head, pass->first_row,
            &pass->end_row);
        return;
    }
    while (first < end) {
        const uint32_t head = first / slices * share, from = first % slices;
        const uint32_t to = el_least(from + (end - first), slices);
        const uint32_t first_row = pass->first_row + from * rows / slices;
        const uint32_t end_row = pass->first_row + to * rows / slices;
        if (first_row < end_row) {
            el_attend_heads(p, pass, head, head + share, first * share, first_row, &end_row);
        }
        first += to - from;
    }
}
#else
/* The units are the query heads. */
EL_HOT static void el_attention_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    el_attend_heads((const el_attention_params *)params, pass, first, end, first, pass->first_row,
        &pass->end_row);
}
#endif

EL_HOT static void el_attention_finish(const void *params, const el_pass *pass)
{
    const el_attention_params *p = (const el_attention_params *)params;
    for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
        int32_t *out = el_row(pass, &p->out.view, row), *sums = out + EL_HEADER;
        const int32_t *exponents = sums + p->out.width;
        int32_t joint = EL_NO_EXPONENT;
        for (uint32_t head = 0; head < p->n_heads; head++) {
            joint = el_max(joint, exponents[head]);
        }
        out[0] = joint;
        for (uint32_t head = 0, n = p->n_heads; head < n; head++, sums += el_value_dim(p)) {
            if (exponents[head] != joint) {
                el_shift(sums, el_value_dim(p), 0, el_amount(joint - exponents[head]), sums);
            }
        }
    }
}

EL_HOT_TABLE static const el_op el_attention = {
    el_attention_run, el_attention_finish, el_trace_row, 1};

#endif
