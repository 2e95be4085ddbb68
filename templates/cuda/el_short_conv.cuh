/* SPDX-License-Identifier: MIT */
/* ShortConv. A thread keeps to its own channels, so it reads back only what it wrote. */
#ifndef EL_SHORT_CONV_CUH
#define EL_SHORT_CONV_CUH

#include "el_thread_group.cuh"
#include "runtime/el_short_conv.h"

static __device__ void el_gpu_short_conv(const el_short_conv_params *p, const el_pass *pass,
    uint32_t row)
{
    const el_place place = el_place_of(pass, row);
    const uint32_t width = p->out.width, taps = el_least(p->taps - 1u, place.position) + 1u;
    int32_t top = EL_NO_EXPONENT, exponent = 0;
    for (uint32_t back = 0; back < taps; back++) {
        const int32_t *x = el_tap(p, pass, &place, back, &exponent);
        top = el_max(top, el_block_extent(x, width, exponent).top);
    }
    top += p->headroom;
    int32_t *out = el_open_row(pass, &p->out.view, row, top - 30 + p->exponent);
    for (uint32_t back = 0; back < taps; back++) {
        const int32_t *x = el_tap(p, pass, &place, back, &exponent);
        const el_extent extent = el_block_extent(x, width, exponent);
        const int16_t *weights =
            (const int16_t *)el_constant(pass, p->weights) + (p->taps - 1u - back) * width;
        EL_SHARE(el_thread_block, i, width) {
            out[i] = (back ? out[i] : 0) + el_mul_q16(el_aligned(x[i], extent, top), weights[i]);
        }
    }
}

/* One block does this, once every row of the pass has read the old history. */
static __device__ void el_gpu_keep_history(const el_short_conv_params *p, const el_pass *pass)
{
    if (EL_USES(SCORING) && pass->packed) {
        return;
    }
    const el_place last = el_place_of(pass, pass->end_row - 1u);
    for (uint32_t row = 0; row + 1u < p->taps; row++) {
        int32_t exponent = 0;
        const int32_t *x = el_tap(p, pass, &last, p->taps - 2u - row, &exponent);
        int32_t *to = el_open_row(pass, &p->history, row, exponent);
        EL_SHARE(el_thread_block, i, x ? p->out.width : 0u) {
            to[i] = x[i];
        }
    }
}

#endif
