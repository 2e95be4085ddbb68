/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h, around an instruction set's el_int8_tile.h. There is
 * nothing to unpack, so tokens take turns at a tile while it is in the first-level cache. */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_int8_tile.h"

static void el_multiply_int8(const el_matmul *p)
{
    const size_t scales_at = (size_t)p->groups * EL_INT8_GROUP_BYTES;
    for (uint32_t t = 0; t < p->n_tiles; t++) {
        const uint8_t *tile = p->tiles + t * (scales_at + EL_ROW_SCALE_BYTES);
        int32_t *out = p->out + t * EL_TILE_ROWS;
        for (uint32_t token = 0; token < p->n_tokens; token++) {
            el_int8_single((const int8_t *)tile, p->groups,
                (const int8_t *)el_for_token(p, p->values, token),
                (const int32_t *)el_for_token(p, p->multipliers, token),
                out + token * p->out_stride);
        }
        el_scale_rows(tile + scales_at, p->n_tokens, out, p->out_stride);
    }
}

static const el_matrix_kernel el_int8 = {NULL, el_multiply_int8, EL_TILE_ROWS, 0};

#endif
