/* SPDX-License-Identifier: MIT */
/* A matrix times the rows of a Quantize: what Linear and Head share. */
#ifndef EL_MULTIPLY_H
#define EL_MULTIPLY_H

#include "el_matrix.h"

/* How a matrix in flash is brought to RAM. See el_paging.h. */
typedef struct {
    uint32_t tiles, each; /* in all, and in a panel; 0 if it is read in place */
    el_address next;      /* the first panel of the next such matrix */
    uint32_t next_bytes;
} el_panels;

typedef struct {
    el_view x; /* a Quantize */
    const el_matrix_kernel *kernel;
    el_address tiles;
    uint32_t tile_bytes;
    int16_t exponent;  /* what the matrix adds to its input's */
    el_count prepared; /* words from the start of x's row */
    el_count groups, half_group;
#ifdef EL_PANEL_BYTES
    el_panels panels;
#endif
} el_matrix;

/* One tile times the rows of the pass, from a group of x on. The caller adds the output. */
static inline el_matmul el_matmul_of(const el_matrix *matrix, const el_pass *pass, uint32_t tile,
    uint32_t group)
{
    const int32_t *x = el_row(pass, &matrix->x, pass->first_row);
    el_matmul matmul;
    matmul.tiles = (const uint8_t *)el_constant(pass, matrix->tiles) +
                    (size_t)tile * matrix->tile_bytes;
#if EDGELLM_FAST
    matmul.in_ram = (matrix->tiles & 15u) != EL_WEIGHTS;
#endif
#if EL_PAGES
    if (pass->panel) {
        matmul.tiles = pass->panel + (tile - pass->panel_tile) * matrix->tile_bytes;
        matmul.in_ram = 1;
    }
#endif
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
