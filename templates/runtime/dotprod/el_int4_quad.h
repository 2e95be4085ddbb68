/* SPDX-License-Identifier: MIT */
/* Int4 weights for SDOT: their layout, the prepared tokens, and a tile times one token.
 *
 * A group is [4 quads of rows][4 quarters][4 rows][4 bytes], and byte i of a row holds columns i
 * and i + 16. Four vectors thus unpack into the 32 columns of four rows.
 */
#ifndef EL_INT4_QUAD_H
#define EL_INT4_QUAD_H

#include "el_sdot.h"
#include "el_tile.h"

#define EL_QUADS (EL_TILE_ROWS / 4u)
#define EL_QUAD_BYTES 64u

typedef struct {
    int8x16_t values[2];
    el_ints bias, multiplier; /* the same in every lane */
} el_int4_input;

static void el_prepare_int4(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    el_int4_input *x = (el_int4_input *)prepared;
    for (uint32_t g = 0; g < groups; g++, values += EL_GROUP) {
        const int8x16_t low = vld1q_s8(values), high = vld1q_s8(values + 16);
        x[g].values[0] = low;
        x[g].values[1] = high;
        x[g].bias = vdupq_n_s32(-8 * vaddlvq_s16(vpadalq_s8(vpaddlq_s8(low), high)));
        x[g].multiplier = vdupq_n_s32(multipliers[g]);
    }
}

EL_INLINE void el_unpack(uint8x16_t packed, int8x16_t *low, int8x16_t *high)
{
    *low = (int8x16_t)(packed & 15);
    *high = (int8x16_t)(packed >> 4);
}

EL_INLINE void el_unpack_quad(const uint8_t *quad, int8x16_t *weights)
{
    EL_UNROLL
    for (uint32_t i = 0; i < 4u; i++) {
        el_unpack(vld1q_u8(quad + 16u * i), &weights[i], &weights[i + 4u]);
    }
}

/* The sub-scales of a quad. It loads four more bytes, which lie within the tile. */
EL_INLINE el_ints el_quad_sub_scales(const uint8_t *group, size_t quad)
{
    const int8_t *sub_scales = (const int8_t *)group + EL_SUB_SCALES + 4u * quad;
    return vmovl_s16(vget_low_s16(el_vload_bytes(sub_scales)));
}

EL_DOTPROD static void el_int4_single(const el_matmul *p, const uint8_t *group, const void *input,
    int32_t *out)
{
    const el_int4_input *x = (const el_int4_input *)input;
    el_ints sums[EL_QUADS] = {{0}, {0}, {0}, {0}};
    for (uint32_t g = p->groups; g; g--, group += EL_INT4_GROUP_BYTES, x++) {
        const int8x16_t sub_scales = vld1q_s8((const int8_t *)group + EL_SUB_SCALES);
        const int16x8_t low = vmovl_s8(vget_low_s8(sub_scales)), high = vmovl_high_s8(sub_scales);
        const int16x8_t multiplier = (int16x8_t)x->multiplier;
        const el_ints scales[EL_QUADS] = {
            vmull_laneq_s16(vget_low_s16(low), multiplier, 0),
            vmull_high_laneq_s16(low, multiplier, 0),
            vmull_laneq_s16(vget_low_s16(high), multiplier, 0),
            vmull_high_laneq_s16(high, multiplier, 0)};
        EL_UNROLL
        for (uint32_t quad = 0; quad < EL_QUADS; quad++) {
            int8x16_t weights[8];
            el_unpack_quad(group + quad * EL_QUAD_BYTES, weights);
            const el_ints half = el_dot_16(x->bias, weights, x->values[0]);
            const el_ints dot = el_dot_16(half, weights + 4, x->values[1]);
            sums[quad] = vmlaq_s32(sums[quad], dot, scales[quad]);
            /* Without this, GCC unpacks every quad first, and spills them. */
            __asm__ volatile("" : "+w"(sums[quad]));
        }
    }
    EL_UNROLL
    for (uint32_t quad = 0; quad < EL_QUADS; quad++) {
        vst1q_s32(out + 4u * quad, sums[quad]);
    }
}

#endif
