/* SPDX-License-Identifier: MIT */
/* What the matrix kernels share. A tile has 16 rows, and each row has a lane of its own, so a
 * group's sum is scaled where it stands.
 *
 * Tokens go over a tile in batches, whose sums stay in registers. There is a loop for each size of
 * batch, so a few tokens share one read of the weights, and the unpacking.
 */
#ifndef EL_TILE_H
#define EL_TILE_H

#include "el_matrix.h"
#include "el_vector.h"

#define EL_TILE_ROWS 16u
#define EL_ROW_SCALE_BYTES (EL_TILE_ROWS * sizeof(int16_t))
#define EL_MOST_TOKENS 8u /* in any kernel's batch */

/* Where things start in a group of int4 or int5 weights; see el_format.h. */
#define EL_QUARTER_BYTES (4u * EL_TILE_ROWS)
#define EL_FIFTHS (4u * EL_QUARTER_BYTES)
#define EL_SUB_SCALES(bits) ((bits) * EL_QUARTER_BYTES)
#define EL_GROUP_BYTES(bits) (EL_SUB_SCALES(bits) + ((bits) < 8u ? EL_TILE_ROWS : 0u))

/* One tile and some tokens. A kernel writes their sums, without the row scales. */
typedef struct {
    const el_matmul *p;
    const uint8_t *tile;
    uint32_t token, n_tokens;
    int32_t *out;          /* for the first of those tokens */
    uint32_t turn, turns;  /* which of the tile's batches this is, and of how many */
} el_batch;

/* Runs `call` with `tokens` as a constant, so that its loops over them unroll. */
#define EL_IF_TOKENS(count, batch, most, call) \
    if (count <= (most) && (batch)->n_tokens == count) { \
        const uint32_t tokens = count; \
        call; \
    } else
#define EL_WITH_TOKENS(batch, most, call) \
    EL_IF_TOKENS(1u, batch, most, call) EL_IF_TOKENS(2u, batch, most, call) \
    EL_IF_TOKENS(3u, batch, most, call) EL_IF_TOKENS(4u, batch, most, call) \
    EL_IF_TOKENS(5u, batch, most, call) EL_IF_TOKENS(6u, batch, most, call) \
    EL_IF_TOKENS(7u, batch, most, call) EL_IF_TOKENS(8u, batch, most, call) (void)0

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

/* Gives `run` each tile, with the tokens from `first` on in even batches of at most `most`. Then it
 * scales the sums of all tokens. */
EL_INLINE void el_multiply_tiles(const el_matmul *p, uint32_t bits, uint32_t first, uint32_t most,
    void (*run)(const el_batch *))
{
    const size_t scales_at = (size_t)p->groups * EL_GROUP_BYTES(bits);
    const uint32_t count = p->n_tokens - first, turns = (count + most - 1u) / most;
    const uint32_t least = turns ? count / turns : 0u, longer = count - least * turns;
    el_batch batch = {p, p->tiles, 0, 0, NULL, 0, turns};
    for (uint32_t t = 0; t < p->n_tiles; t++, batch.tile += scales_at + EL_ROW_SCALE_BYTES) {
        int32_t *out = p->out + t * EL_TILE_ROWS;
        batch.token = first;
        for (batch.turn = 0; batch.turn < turns; batch.turn++, batch.token += batch.n_tokens) {
            batch.n_tokens = least + (batch.turn < longer);
            batch.out = out + batch.token * p->out_stride;
            run(&batch);
        }
        el_scale_rows(batch.tile + scales_at, p->n_tokens, out, p->out_stride);
    }
}

#endif
