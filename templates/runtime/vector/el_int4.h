/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, around an instruction set's el_int4_tile.h.
 *
 * That file unpacks a group once for EL_BATCH tokens. It leaves the weights unsigned, as they are
 * stored, so each sum starts from a prepared bias: -8 times the sum of the group's values.
 */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_int4_tile.h"

static void el_multiply_int4(const el_matmul *p)
{
    const size_t scales_at = (size_t)p->groups * EL_INT4_GROUP_BYTES;
    for (uint32_t t = 0; t < p->n_tiles; t++) {
        const uint8_t *tile = p->tiles + t * (scales_at + EL_ROW_SCALE_BYTES);
        int32_t *out = p->out + t * EL_TILE_ROWS;
        uint32_t token = 0;
        for (; p->n_tokens - token >= EL_BATCH; token += EL_BATCH) {
            el_int4_batch(p, tile, el_for_token(p, p->prepared, token),
                out + token * p->out_stride);
        }
        for (; token < p->n_tokens; token++) {
            el_int4_single(p, tile, el_for_token(p, p->prepared, token),
                out + token * p->out_stride);
        }
        el_scale_rows(tile + scales_at, p->n_tokens, out, p->out_stride);
    }
}

static const el_matrix_kernel el_int4 = {
    el_prepare_int4, el_multiply_int4, EL_TILE_ROWS, sizeof(el_int4_input)};

#endif
