/* SPDX-License-Identifier: MIT */
/* Turns the head's sums into logits, as the end of el_head_tiles does. */
#ifndef EL_LOGITS_CUH
#define EL_LOGITS_CUH

#include "runtime/el_head.h"

#define EL_LOGIT_THREADS 256u

static __global__ void el_logits_kernel(el_head_params p, const el_pass *pass, int32_t *logits)
{
    const uint32_t id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= EL_VOCAB_SIZE) {
        return;
    }
    const int32_t left = *el_row(pass, &p.matrix.x, 0) + p.matrix.exponent + 16;
    int32_t logit = EL_USES(LOGIT_SCALE) && p.scale ? el_mul_q16(logits[id], p.scale) : logits[id];
    if (left <= 0) {
        logit >>= el_amount(-left);
    } else {
        const int32_t up = el_clamp(left, 0, 30), limit = (1 << 30) >> up;
        logit = el_shift_up(el_clamp(logit, -limit, limit - 1), up);
    }
    logits[id] = EL_USES(SOFTCAP) && p.cap.table ? el_cap(&p.cap, pass, logit) : logit;
}

#endif
