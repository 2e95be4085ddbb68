/* SPDX-License-Identifier: MIT */
/* Turns one of the head's sums into a logit, as the end of el_head_tiles does. */
#ifndef EL_LOGITS_CUH
#define EL_LOGITS_CUH

#include "runtime/el_head.h"

/* `exponent` is that of the head's input. */
static __device__ int32_t el_logit_of(const el_head_params *p, const el_pass *pass, int32_t exponent,
    int32_t sum)
{
    const int32_t left = exponent + p->matrix.exponent + 16;
    int32_t logit = EL_USES(LOGIT_SCALE) && p->scale ? el_mul_q16(sum, p->scale) : sum;
    if (left <= 0) {
        logit >>= el_amount(-left);
    } else {
        const int32_t up = el_clamp(left, 0, 30), limit = (1 << 30) >> up;
        logit = el_shift_up(el_clamp(logit, -limit, limit - 1), up);
    }
    return EL_USES(SOFTCAP) && p->cap.table ? el_cap(&p->cap, pass, logit) : logit;
}

#endif
