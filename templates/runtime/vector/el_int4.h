/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h. */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_nibbles.h"

static void el_prepare_int4(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    el_prepare_nibbles(values, multipliers, groups, 4, (el_nibble_input *)prepared);
}

EL_WITH_DOTS static void el_int4_batch(const el_batch *batch)
{
    EL_WITH_TOKENS(batch, EL_NIBBLE_BATCH(4u), el_nibble_tile(batch, 4, tokens));
}

static void el_multiply_int4(const el_matmul *p)
{
    el_multiply_nibbles(p, 4, el_int4_batch);
}

static const el_matrix_kernel el_int4 = {
    el_prepare_int4, el_multiply_int4, EL_TILE_ROWS, sizeof(el_nibble_input)};

#endif
