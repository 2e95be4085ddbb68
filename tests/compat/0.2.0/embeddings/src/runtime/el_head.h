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
#ifdef EL_SHORTLIST_BLOCK
    el_view screen, shortlist;
#endif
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

static inline void el_whole_tiles(const el_head_params *p, const el_pass *pass, uint32_t tile,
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

/* The logits of `n_tiles` tiles from `tile`. A shortlist's blocks are whole tiles. */
static inline void el_head_tiles(const el_head_params *p, const el_pass *pass, uint32_t tile,
    uint32_t n_tiles, int32_t *logits)
{
#ifdef EL_SHORTLIST_BLOCK
    const int32_t *screen = el_row(pass, &p->screen, 0);
    const int32_t *chosen = el_row(pass, &p->shortlist, 0) + EL_HEADER;
    const uint32_t rows = p->matrix.kernel->tile_rows, first = tile * rows;
    const uint32_t end = el_least(first + n_tiles * rows, EL_VOCAB_SIZE);
    for (uint32_t id = first, stop; id < end; id = stop) {
        const int32_t is_chosen = chosen[id / EL_SHORTLIST_BLOCK];
        stop = id;
        do {
            stop = el_least(stop - stop % EL_SHORTLIST_BLOCK + EL_SHORTLIST_BLOCK, end);
        } while (stop < end && chosen[stop / EL_SHORTLIST_BLOCK] == is_chosen);
        int32_t *const run = logits + (id - first);
        if (is_chosen) {
            el_whole_tiles(p, pass, id / rows, (stop - id + rows - 1u) / rows, run);
        } else {
            el_shift(screen + EL_HEADER + id, stop - id, 0, 0, run);
            el_scale_logits(p, pass, screen[0], stop - id, run);
        }
    }
#else
    el_whole_tiles(p, pass, tile, n_tiles, logits);
#endif
}

#endif
