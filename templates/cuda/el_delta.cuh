/* SPDX-License-Identifier: MIT */
/* Delta. A block takes a head through the tokens in order, and a thread keeps to its rows of S. */
#ifndef EL_DELTA_CUH
#define EL_DELTA_CUH

#include "el_thread_group.cuh"
#include "runtime/el_delta.h"

static __device__ void el_gpu_delta(const el_delta_params *p, const el_pass *pass, uint32_t head)
{
    for (uint32_t row = pass->first_row; row < pass->end_row; row++) {
        const el_delta_head h = el_delta_open(p, pass, row, head);
        EL_SHARE(el_thread_block, i, p->key_dim) {
            el_delta_narrow(p, pass, row, head, i);
        }
        __syncthreads();
        EL_SHARE(el_thread_block, i, p->value_dim) {
            el_delta_update(p, pass, row, head, &h, i);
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
