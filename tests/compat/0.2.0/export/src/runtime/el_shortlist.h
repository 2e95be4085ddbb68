/* SPDX-License-Identifier: MIT */
/* Shortlist: 1 for each of the `count` blocks of x with the largest values, and for any that ties
 * with the last of them. The other blocks get 0. x's last block may be short.
 */
#ifndef EL_SHORTLIST_H
#define EL_SHORTLIST_H

#include "el_head.h"
#include "el_largest.h"

typedef struct {
    el_output out;
    el_view x;
    el_count columns, count;
} el_shortlist_params;

/* The largest bar that `count` of the values reach. */
static inline int32_t el_bar_for(const int32_t *values, uint32_t n_values, uint32_t count)
{
    int64_t bar = INT32_MIN;
    for (int64_t rise = (int64_t)1 << 31; rise; rise >>= 1) {
        const int32_t tried = (int32_t)(bar + rise);
        uint32_t reaching = 0;
        for (uint32_t i = 0; i < n_values; i++) {
            reaching += values[i] >= tried;
        }
        bar = reaching >= count ? tried : bar;
    }
    return (int32_t)bar;
}

static void el_shortlist_run(const void *params, const el_pass *pass, uint32_t first, uint32_t end)
{
    const el_shortlist_params *p = (const el_shortlist_params *)params;
    const uint32_t blocks = p->out.width;
    for (uint32_t row = first; row < end; row++) {
        const int32_t *x = el_row(pass, &p->x, row) + p->x.start;
        int32_t *const header = el_row(pass, &p->out.view, row), *const out = header + EL_HEADER;
        for (uint32_t i = 0; i < blocks; i++) {
            const uint32_t start = i * EL_SHORTLIST_BLOCK;
            out[i] = el_largest(x + start, el_least(p->columns - start, EL_SHORTLIST_BLOCK));
        }
        const int32_t bar = el_bar_for(out, blocks, p->count);
        for (uint32_t i = 0; i < blocks; i++) {
            out[i] = out[i] >= bar;
        }
        header[0] = 0;
    }
}

static const el_op el_shortlist = {el_shortlist_run, NULL, el_trace_row, 0};

#endif
