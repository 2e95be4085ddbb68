/* SPDX-License-Identifier: MIT */
/* Head: the logits of one token, with 16 fractional bits, a segment of the vocabulary at a time. */
#ifndef EL_HEAD_H
#define EL_HEAD_H

#include "el_multiply.h"
#include "el_shift.h"
#include "el_softcap.h"

typedef struct {
    el_matrix matrix;
    el_address logits; /* room for one segment */
    el_address exp2;
    el_softcap cap;
    int32_t scale;     /* 0, or 15 bits whose exponent is in the matrix's */
    uint32_t segment;  /* in tiles */
} el_head_params;

/* Where a pass that checks drafts leaves each row: before the head, quantised, and after it. */
typedef struct {
    el_view hidden, inputs, logits;
} el_ahead_rows;

/* Turns the matrix's results for an input with this exponent into logits. */
static inline void el_scale_logits(const el_head_params *p, const el_pass *pass, int32_t exponent,
    uint32_t count, int32_t *logits)
{
    const int32_t left = exponent + el_exponent(pass, p->matrix.exponent) + 16;
    if (EL_USES(LOGIT_SCALE) && p->scale) {
        for (uint32_t i = 0; i < count; i++) {
            logits[i] = el_mul_q16(logits[i], p->scale);
        }
    }
    if (left <= 0) {
        el_shift(logits, count, 0, el_amount(-left), logits);
    } else {
        const int32_t up = el_clamp(left, 0, 30), limit = (1 << 30) >> up;
        for (uint32_t i = 0; i < count; i++) {
            logits[i] = el_shift_up(el_clamp(logits[i], -limit, limit - 1), up);
        }
    }
    if (EL_USES(SOFTCAP) && p->cap.table) {
        for (uint32_t i = 0; i < count; i++) {
            logits[i] = el_cap(&p->cap, pass, logits[i]);
        }
    }
}

/* The logits of `n_tiles` tiles from `tile`. */
static inline void el_head_tiles(const el_head_params *p, const el_pass *pass, uint32_t tile,
    uint32_t n_tiles, int32_t *logits)
{
    const uint32_t count = n_tiles * p->matrix.kernel->tile_rows;
    const int32_t exponent = *el_row(pass, &p->matrix.x, 0);
    el_matmul matmul = el_matmul_of(&p->matrix, pass, tile, 0);
    matmul.n_tiles = n_tiles;
    matmul.out = logits;
    p->matrix.kernel->multiply(&matmul);
    el_scale_logits(p, pass, exponent, count, logits);
}

#endif
