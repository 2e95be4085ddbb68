/* SPDX-License-Identifier: MIT */
/* The int5 matrix kernel of el_matrix.h. */
#ifndef EL_INT5_H
#define EL_INT5_H

#include "el_nibbles.h"

static void el_prepare_int5(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    el_prepare_nibbles(values, multipliers, groups, 5, (el_nibble_input *)prepared);
}

EL_WITH_DOTS static void el_int5_batch(const el_batch *batch)
{
    EL_WITH_TOKENS(batch, EL_NIBBLE_BATCH(5u), el_nibble_tile(batch, 5, tokens));
}

static void el_multiply_int5(const el_matmul *p)
{
    el_multiply_nibbles(p, 5, el_int5_batch);
}

static const el_matrix_kernel el_int5 = {
    el_prepare_int5, el_multiply_int5, EL_TILE_ROWS, sizeof(el_nibble_input)};

#endif
