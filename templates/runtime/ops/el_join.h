/* SPDX-License-Identifier: MIT */
/* Join: each head of a, followed by its head of b, on one exponent. */
#ifndef EL_JOIN_H
#define EL_JOIN_H

#include "el_align.h"
#include "el_shift.h"
#include "el_step.h"

typedef struct {
    el_output out;
    el_view a, b;
    el_count n_heads, a_dim, b_dim;
    el_count shared; /* b has one head, which follows every head of a */
} el_join_params;

EL_HOT static void el_join_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_join_params *p = (const el_join_params *)params;
    const uint32_t n_heads = p->n_heads, a_dim = p->a_dim, b_dim = p->b_dim;
    for (uint32_t row = first; row < end; row++) {
        const int32_t *a = el_row(pass, &p->a, row), *b = el_row(pass, &p->b, row);
        const el_extent of_a = el_extent_of(a + p->a.start, n_heads * a_dim, a[0]);
        const el_extent of_b = el_extent_of(b + p->b.start, (p->shared ? 1u : n_heads) * b_dim, b[0]);
        const int32_t top = el_max(of_a.top, of_b.top);
        int32_t *out = el_row(pass, &p->out.view, row);
        out[0] = top - 30;
        for (uint32_t head = 0; head < n_heads; head++) {
            int32_t *to = out + EL_HEADER + head * (a_dim + b_dim);
            el_shift(a + p->a.start + head * a_dim, a_dim, of_a.up, el_down_to(of_a, top), to);
            el_shift(b + p->b.start + (p->shared ? 0u : head * b_dim), b_dim, of_b.up,
                el_down_to(of_b, top), to + a_dim);
        }
    }
}

EL_HOT_TABLE static const el_op el_join = {el_join_run, NULL, el_trace_row, 0};

#endif
