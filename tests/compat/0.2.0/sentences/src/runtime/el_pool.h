/* SPDX-License-Identifier: MIT */
/* Pool: one row for all the words, relu(the largest of each column + bias). It has one unit. */
#ifndef EL_POOL_H
#define EL_POOL_H

#include "el_align.h"
#include "el_step.h"

typedef struct {
    el_output out;
    el_view x, bias;
} el_pool_params;

EL_HOT static void el_pool_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_pool_params *p = (const el_pool_params *)params;
    const uint32_t width = p->out.width;
    const int32_t *bias = el_row(pass, &p->bias, 0);
    const el_extent of_bias = el_extent_of(bias + p->bias.start, width, bias[0]);
    int32_t *out = el_row(pass, &p->out.view, 0), top = of_bias.top;
    (void)first, (void)end;
    for (uint32_t row = 0; row < pass->end_row; row++) {
        const int32_t *x = el_row(pass, &p->x, row);
        top = el_max(top, el_extent_of(x + p->x.start, width, x[0]).top);
    }
    top++; /* a bit to spare for the sum */
    out[0] = top - 30;
    out += EL_HEADER;
    for (uint32_t i = 0; i < width; i++) {
        out[i] = INT32_MIN;
    }
    for (uint32_t row = 0; row < pass->end_row; row++) {
        const int32_t *x = el_row(pass, &p->x, row);
        const el_extent extent = el_extent_of(x + p->x.start, width, x[0]);
        const int32_t down = el_down_to(extent, top);
        x += p->x.start;
        for (uint32_t i = 0; i < width; i++) {
            out[i] = el_max(out[i], el_shift_up(x[i], extent.up) >> down);
        }
    }
    bias += p->bias.start;
    for (uint32_t i = 0; i < width; i++) {
        out[i] = el_max(out[i] + (el_shift_up(bias[i], of_bias.up) >> el_down_to(of_bias, top)), 0);
    }
}

EL_HOT_TABLE static const el_op el_pool = {el_pool_run, NULL, el_trace_row, 0};

#endif
