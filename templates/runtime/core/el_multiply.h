/* SPDX-License-Identifier: MIT */
/* A matrix times the rows of a Quantize: what Linear and Head share. */
#ifndef EL_MULTIPLY_H
#define EL_MULTIPLY_H

#include "el_matrix.h"

typedef struct {
    el_view x; /* a Quantize */
    const el_matrix_kernel *kernel;
    el_address tiles;
    uint32_t tile_bytes;
    int16_t exponent;  /* what the matrix adds to its input's */
    el_count prepared; /* words from the start of x's row */
    el_count groups, half_group;
} el_matrix;

/* One tile times the rows of the pass, from a group of x on. The caller adds the output. */
static inline el_matmul el_matmul_of(const el_matrix *matrix, const el_pass *pass, uint32_t tile,
    uint32_t group)
{
    const int32_t *x = el_row(pass, &matrix->x, pass->first_row);
    el_matmul matmul;
    matmul.tiles = (const uint8_t *)el_constant(pass, matrix->tiles) +
                    (size_t)tile * matrix->tile_bytes;
    matmul.n_tiles = 1;
    matmul.groups = matrix->groups;
    matmul.n_tokens = pass->end_row - pass->first_row;
    matmul.values = (const int8_t *)(x + matrix->x.start) + group * EL_GROUP;
    matmul.multipliers = x + EL_HEADER + group;
    matmul.prepared =
        (const uint8_t *)(x + matrix->prepared) + group * matrix->kernel->prepared_bytes;
    matmul.x_stride = matrix->x.stride * sizeof(int32_t);
    matmul.out = NULL;
    matmul.out_stride = 0;
    matmul.half_group = matrix->half_group;
    return matmul;
}

#endif
