/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h, around an instruction set's el_int8_tile.h. */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_int8_tile.h"

EL_WITH_DOTS static void el_int8_batch(const el_batch *batch)
{
    EL_WITH_TOKENS(batch, EL_INT8_BATCH, el_int8_tile(batch, tokens));
}

static void el_multiply_int8(const el_matmul *p)
{
    el_multiply_tiles(p, 8, 0, EL_INT8_BATCH, el_int8_batch);
}

static const el_matrix_kernel el_int8 = {NULL, el_multiply_int8, EL_TILE_ROWS, 0};

#endif
