/* SPDX-License-Identifier: MIT */
/* Neighbours: the rows of `taps` words side by side, centred on each word and on one exponent.
 * Rows beyond the sentence's ends are zero. */
#ifndef EL_NEIGHBOURS_H
#define EL_NEIGHBOURS_H

#include "el_align.h"
#include "el_shift.h"
#include "el_step.h"

typedef struct {
    el_output out;
    el_view x;
    el_count dim, taps;
} el_neighbours_params;

EL_HOT static void el_neighbours_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_neighbours_params *p = (const el_neighbours_params *)params;
    const uint32_t dim = p->dim, taps = p->taps;
    for (uint32_t row = first; row < end; row++) {
        const uint32_t leftmost = row - taps / 2u; /* before the first word, it wraps */
        int32_t *out = el_row(pass, &p->out.view, row), top = EL_NO_EXPONENT;
        for (uint32_t tap = 0; tap < taps; tap++) {
            if (leftmost + tap < pass->end_row) {
                const int32_t *x = el_row(pass, &p->x, leftmost + tap);
                top = el_max(top, el_extent_of(x + p->x.start, dim, x[0]).top);
            }
        }
        out[0] = top - 30;
        out += EL_HEADER;
        for (uint32_t tap = 0; tap < taps; tap++, out += dim) {
            if (leftmost + tap < pass->end_row) {
                const int32_t *x = el_row(pass, &p->x, leftmost + tap);
                const el_extent extent = el_extent_of(x + p->x.start, dim, x[0]);
                el_shift(x + p->x.start, dim, extent.up, el_down_to(extent, top), out);
            } else {
                for (uint32_t i = 0; i < dim; i++) {
                    out[i] = 0;
                }
            }
        }
    }
}

EL_HOT_TABLE static const el_op el_neighbours = {el_neighbours_run, NULL, el_trace_row, 0};

#endif
