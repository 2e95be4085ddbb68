/* SPDX-License-Identifier: MIT */
/* How matrices are stored, and what a matrix kernel is given.
 *
 * A matrix is a list of tiles, each of a few rows. For each group of 32 columns a tile holds its
 * rows' values, in the order that the kernel likes, and then any sub-scales; see el_format.h.
 * It ends with an int16 scale per row.
 */
#ifndef EL_MATRIX_H
#define EL_MATRIX_H

#include "el_step.h"

/* For each token t and row r:
 *   sum = over groups g of multipliers[g] * sub_scale[r][g] * (weights[r][g] . values[g])
 *   out[t][r] = el_mul_q16(sum, row_scale[r])
 * Any partial sum of the groups fits 32 bits. Values lie in [-127, 127] and multipliers in
 * [1, 255]. `tiles` and `out` are on 4 bytes; `values` is on 16. Nothing overlaps. */
typedef struct {
    const uint8_t *tiles;
    uint32_t n_tiles, groups, n_tokens; /* none is 0 */
    const int8_t *values;
    const int32_t *multipliers;
    const void *prepared; /* what the kernel's el_prepare function made of those two */
    size_t x_stride;      /* bytes from one token's values, multipliers or prepared to the next's */
    int32_t *out;
    size_t out_stride; /* in words */
    uint32_t half_group; /* the last 16 values of each token are padding, which a kernel may skip */
#if EDGELLM_FAST
    uint32_t in_ram; /* the tiles are, so a kernel need not copy them */
#endif
} el_matmul;

typedef struct {
    void (*prepare)(const int8_t *values, const int32_t *multipliers, uint32_t groups,
        void *prepared); /* may be null */
    void (*multiply)(const el_matmul *matmul);
    uint16_t tile_rows;
    uint16_t prepared_bytes; /* for each group */
} el_matrix_kernel;

/* The token's copy of a pointer in an el_matmul. */
static inline const void *el_for_token(const el_matmul *matmul, const void *first, uint32_t token)
{
    return (const uint8_t *)first + token * matmul->x_stride;
}

#endif
