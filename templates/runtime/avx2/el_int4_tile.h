/* SPDX-License-Identifier: MIT */
/* A tile of int4 weights times prepared tokens, at the width that el_rows.h gives.
 *
 * A group is [4 quarters][16 rows][4 bytes], and byte i of a row holds columns i and i + 16. A lane
 * keeps two 16-bit sums, of the first and the last two columns of every four, each within
 * 16 * 8 * 127. One multiplication then scales both and adds them.
 */
#ifndef EL_INT4_TILE_H
#define EL_INT4_TILE_H

#include "el_fetch.h"
#include "el_rows.h"
#include "el_tile.h"

#define EL_PASSES (EL_TILE_ROWS / EL_ROW_LANES)
#define EL_PASS_BYTES (EL_INT4_GROUP_BYTES / EL_PASSES)

typedef struct {
    int32_t fours[8];         /* the values */
    int32_t bias, multiplier; /* each for both 16-bit halves */
} el_int4_input;

static void el_prepare_int4(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    el_int4_input *x = (el_int4_input *)prepared;
    for (uint32_t g = 0; g < groups; g++) {
        el_ints v;
        __builtin_memcpy(&v, values + g * EL_GROUP, sizeof v);
        el_vstore(x[g].fours, EL_LANES, v);
        v = (el_ints)-(el_shorts)el_vpmaddubsw(el_vall(0x08080808), v);
        EL_X86_FOLD(v, el_vpaddw);
        x[g].bias = v[0];
        x[g].multiplier = multipliers[g] * 0x10001;
    }
}

/* `tokens` is a constant, so the loops over it unroll and the sums stay in registers. */
EL_INLINE void el_int4_pass(const el_matmul *p, const uint8_t *group, const el_int4_input *first,
    uint32_t tokens, size_t pass, int32_t *out)
{
    const el_rows zero = {0};
    const size_t x_stride = p->x_stride, out_stride = p->out_stride, row = pass * EL_ROW_LANES;
    el_rows sums[EL_BATCH];
    EL_UNROLL
    for (uint32_t token = 0; token < tokens; token++) {
        sums[token] = zero;
    }
    for (uint32_t g = p->groups; g; g--, group += EL_INT4_GROUP_BYTES, first++) {
        const el_rows sub_scales = el_rows_doubled(group + EL_SUB_SCALES + row);
        el_rows weights[8];
        el_fetch_ahead(group + pass * EL_PASS_BYTES, EL_PASS_BYTES);
        EL_UNROLL
        for (uint32_t i = 0; i < 4u; i++) {
            const el_rows packed = el_rows_load(group + 4u * (i * EL_TILE_ROWS + row));
            weights[i] = packed & 0x0F0F0F0F;
            weights[i + 4u] = (packed >> 4) & 0x0F0F0F0F;
        }
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            const el_int4_input *x =
                (const el_int4_input *)(const void *)((const uint8_t *)first + token * x_stride);
            el_rows dot = zero + x->bias;
            EL_UNROLL
            for (uint32_t i = 0; i < 8u; i++) {
                dot = el_rows_add16(dot, el_rows_dot8(weights[i], zero + x->fours[i]));
            }
            sums[token] += el_rows_dot16(dot, el_rows_mul16(sub_scales, zero + x->multiplier));
        }
    }
    EL_UNROLL
    for (uint32_t token = 0; token < tokens; token++) {
        const el_rows sum = sums[token];
        __builtin_memcpy(out + token * out_stride + row, &sum, sizeof sum);
    }
}

static inline void el_int4_single(const el_matmul *p, const uint8_t *tile, const void *x,
    int32_t *out)
{
    for (size_t pass = 0; pass < EL_PASSES; pass++) {
        el_int4_pass(p, tile, (const el_int4_input *)x, 1, pass, out);
    }
}

static inline void el_int4_batch(const el_matmul *p, const uint8_t *tile, const void *x,
    int32_t *out)
{
    for (size_t pass = 0; pass < EL_PASSES; pass++) {
        el_int4_pass(p, tile, (const el_int4_input *)x, EL_BATCH, pass, out);
    }
}

#endif
