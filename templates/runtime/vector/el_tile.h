/* SPDX-License-Identifier: MIT */
/* What the matrix kernels share. A tile has 16 rows, and each row has a lane of its own, so a
 * group's sum is scaled where it stands and nothing is added across lanes. */
#ifndef EL_TILE_H
#define EL_TILE_H

#include "el_matrix.h"
#include "el_vector.h"

#define EL_TILE_ROWS 16u
#define EL_INT4_GROUP_BYTES (EL_TILE_ROWS * 17u)
#define EL_INT8_GROUP_BYTES (EL_TILE_ROWS * EL_GROUP)
#define EL_SUB_SCALES (EL_TILE_ROWS * 16u) /* where they start in an int4 group */
#define EL_ROW_SCALE_BYTES (EL_TILE_ROWS * sizeof(int16_t))

/* Turns a tile's sums, for some tokens, into results. */
EL_INLINE void el_scale_rows(const uint8_t *row_scales, uint32_t n_tokens, int32_t *out,
    size_t out_stride)
{
    el_ints scales[EL_VECTORS_OF(EL_TILE_ROWS)];
    EL_UNROLL
    for (uint32_t i = 0; i < EL_VECTORS_OF(EL_TILE_ROWS); i++) {
        scales[i] = el_vload_shorts((const int16_t *)(const void *)row_scales + i * EL_LANES);
    }
    for (uint32_t token = 0; token < n_tokens; token++) {
        EL_UNROLL
        for (uint32_t i = 0; i < EL_VECTORS_OF(EL_TILE_ROWS); i++) {
            int32_t *sums = out + token * out_stride + i * EL_LANES;
            el_vstore(sums, EL_LANES, el_vmul_q16(el_vload(sums, EL_LANES), scales[i]));
        }
    }
}

#endif
