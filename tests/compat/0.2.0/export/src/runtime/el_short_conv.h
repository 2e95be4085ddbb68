/* SPDX-License-Identifier: MIT */
/* ShortConv: out[t] = the sum over k of weights[k] * x[t - (taps - 1) + k], channel by channel. */
#ifndef EL_SHORT_CONV_H
#define EL_SHORT_CONV_H

#include "el_align.h"
#include "el_place.h"

typedef struct {
    el_output out;
    el_view x;
    el_view history; /* the taps - 1 rows before the pass, oldest first */
    el_address weights;
    int16_t exponent; /* what the weights add */
    int16_t headroom; /* bits that the sum of the taps needs */
    el_count taps;
} el_short_conv_params;

/* The mantissas `back` positions before a row, or null before the first token. */
static inline const int32_t *el_tap(const el_short_conv_params *p, const el_pass *pass,
    const el_place *place, uint32_t back, int32_t *exponent)
{
    if (back > place->position) {
        return NULL;
    }
    const uint32_t stored = el_stored(place, place->position - back);
    const el_view *view = stored < pass->cursor ? &p->history : &p->x;
    const uint32_t row = stored - pass->cursor + (stored < pass->cursor ? p->taps - 1u : 0u);
    const int32_t *words = el_row(pass, view, row);
    *exponent = words[0];
    return words + view->start;
}

EL_HOT static void el_short_conv_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_short_conv_params *p = (const el_short_conv_params *)params;
    const uint32_t width = p->out.width;
    for (uint32_t row = first; row < end; row++) {
        const el_place place = el_place_of(pass, row);
        int32_t *out = el_row(pass, &p->out.view, row);
        int32_t top = EL_NO_EXPONENT, exponent = 0;
        for (uint32_t back = 0; back < p->taps; back++) {
            const int32_t *x = el_tap(p, pass, &place, back, &exponent);
            top = x ? el_max(top, el_extent_of(x, width, exponent).top) : top;
        }
        top += p->headroom;
        out[0] = top - 30 + el_exponent(pass, p->exponent);
        out += EL_HEADER;
        for (uint32_t i = 0; i < width; i++) {
            out[i] = 0;
        }
        for (uint32_t back = 0; back < p->taps && back <= place.position; back++) {
            const int32_t *x = el_tap(p, pass, &place, back, &exponent);
            const el_extent extent = el_extent_of(x, width, exponent);
            const int32_t down = el_down_to(extent, top);
            const int16_t *weights =
                (const int16_t *)el_constant(pass, p->weights) + (p->taps - 1u - back) * width;
            for (uint32_t i = 0; i < width; i++) {
                out[i] += el_mul_q16(el_shift_up(x[i], extent.up) >> down, weights[i]);
            }
        }
    }
}

EL_HOT static void el_short_conv_finish(const void *params, const el_pass *pass)
{
    const el_short_conv_params *p = (const el_short_conv_params *)params;
    if (EL_USES(SCORING) && pass->packed) {
        return;
    }
    const el_place last = el_place_of(pass, pass->end_row - 1u);
    for (uint32_t row = 0; row + 1u < p->taps; row++) {
        int32_t *to = el_row(pass, &p->history, row);
        const int32_t *x = el_tap(p, pass, &last, p->taps - 2u - row, to);
        for (uint32_t i = 0; x && i < p->out.width; i++) {
            to[EL_HEADER + i] = x[i];
        }
    }
}

EL_HOT_TABLE static const el_op el_short_conv = {
    el_short_conv_run, el_short_conv_finish, el_trace_row, 0};

#endif
