/* SPDX-License-Identifier: MIT */
/* Add: a + b, on one exponent with a bit to spare. */
#ifndef EL_ADD_H
#define EL_ADD_H

#include "el_add_loop.h"
#include "el_align.h"
#include "el_step.h"

typedef struct {
    el_output out;
    el_view a, b;
} el_add_params;

EL_HOT static void el_add_run(const void *params, const el_pass *pass, uint32_t first, uint32_t end)
{
    const el_add_params *p = (const el_add_params *)params;
    for (uint32_t row = first; row < end; row++) {
        const int32_t *a = el_row(pass, &p->a, row), *b = el_row(pass, &p->b, row);
        const el_extent of_a = el_extent_of(a + p->a.start, p->out.width, a[0]);
        const el_extent of_b = el_extent_of(b + p->b.start, p->out.width, b[0]);
        const int32_t top = el_max(of_a.top, of_b.top) + 1;
        const el_shifted_operand left = {a + p->a.start, of_a.up, el_down_to(of_a, top)};
        const el_shifted_operand right = {b + p->b.start, of_b.up, el_down_to(of_b, top)};
        int32_t *out = el_row(pass, &p->out.view, row);
        out[0] = top - 30;
        el_add_operands(left, right, p->out.width, out + EL_HEADER);
    }
}

EL_HOT_TABLE static const el_op el_add = {el_add_run, NULL, el_trace_row, 0};

#endif
