/* SPDX-License-Identifier: MIT */
/* Linear: a matrix times a Quantize. Each block of its rows reads its own block of the input.
 *
 * The units are tiles. Each block is padded to whole tiles.
 */
#ifndef EL_LINEAR_H
#define EL_LINEAR_H

#include "el_multiply.h"

#define EL_MAX_TILE_ROWS 32u

typedef struct {
    el_output out;
    el_matrix matrix;
    el_count rows, tiles; /* of one block */
} el_linear_params;

/* A last tile has spare rows, which must not land on the next block's results. */
static inline void el_multiply_partly(const el_matrix_kernel *kernel, const el_matmul *whole,
    uint32_t rows)
{
    int32_t results[EL_MAX_TILE_ROWS];
    el_matmul one = *whole;
    one.n_tiles = one.n_tokens = 1;
    one.out = results;
    for (uint32_t token = 0; token < whole->n_tokens; token++) {
        one.values = (const int8_t *)el_for_token(whole, whole->values, token);
        one.multipliers = (const int32_t *)el_for_token(whole, whole->multipliers, token);
        one.prepared = el_for_token(whole, whole->prepared, token);
        kernel->multiply(&one);
        for (uint32_t i = 0; i < rows; i++) {
            whole->out[token * whole->out_stride + i] = results[i];
        }
    }
}

EL_HOT static void el_linear_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_linear_params *p = (const el_linear_params *)params;
    const el_matrix_kernel *kernel = p->matrix.kernel;
    int32_t *const out = el_row(pass, &p->out.view, pass->first_row);
    if (first == 0) {
        const int32_t *x = el_row(pass, &p->matrix.x, pass->first_row);
        const int32_t exponent = el_exponent(pass, p->matrix.exponent);
        size_t row = 0;
        do {
            out[row * p->out.view.stride] = x[row * p->matrix.x.stride] + exponent;
        } while (++row < pass->end_row - pass->first_row);
    }
    while (first < end) {
        const uint32_t block = EL_USES(BLOCKS) ? first / p->tiles : 0u;
        const uint32_t tile = first - block * p->tiles, start = tile * kernel->tile_rows;
        el_matmul matmul = el_matmul_of(&p->matrix, pass, first, block * p->matrix.groups);
        matmul.out = out + EL_HEADER + block * p->rows + start;
        matmul.out_stride = p->out.view.stride;
        if (EL_USES(PARTIAL_TILE) && start + kernel->tile_rows > p->rows) {
            el_multiply_partly(kernel, &matmul, p->rows - start);
        } else {
            matmul.n_tiles = EL_USES(BLOCKS) ? el_least(end - first, p->tiles - tile) : end - first;
            if (EL_USES(PARTIAL_TILE) && start + matmul.n_tiles * kernel->tile_rows > p->rows) {
                matmul.n_tiles--;
            }
            kernel->multiply(&matmul);
        }
        first = EL_USES(BLOCKS) || EL_USES(PARTIAL_TILE) ? first + matmul.n_tiles : end;
    }
}

EL_HOT_TABLE static const el_op el_linear = {el_linear_run, NULL, el_trace_row, 0};

#endif
