/* SPDX-License-Identifier: MIT */
/* A tile of int4 weights times prepared tokens, for cores without a dot product.
 *
 * A group is [8][16 rows] of 16-bit words, each with four columns of one row, and they are never
 * unpacked. With c[i] = x[i] - 16 * x[i - 1], the sum of (word >> 4i) * c[i] is their dot product
 * with x, because each c cancels the higher nibbles that the one before it let in. That holds
 * modulo 2^16, which is enough: a group's sum is within 32 * 8 * 127.
 */
#ifndef EL_INT4_TILE_H
#define EL_INT4_TILE_H

#include "el_tile.h"

#define EL_BATCH 4u

typedef struct {
    uint16x8_t factors[4]; /* c */
    uint16x8_t bias;       /* these two are the same in every lane */
    int16x8_t multiplier;
} el_int4_input;

static void el_prepare_int4(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    el_int4_input *x = (el_int4_input *)prepared;
    for (uint32_t g = 0; g < groups; g++) {
        int16x8_t total = {0};
        EL_UNROLL
        for (uint32_t i = 0; i < 4u; i++, values += 8) {
            const int16x8_t v = el_vload_bytes(values);
            const int16x8_t before = (int16x8_t)vshlq_n_u64((uint64x2_t)v, 16);
            x[g].factors[i] = (uint16x8_t)vmlsq_n_s16(v, before, 16);
            total += v;
        }
        x[g].bias = vdupq_n_u16((uint16_t)(-8 * vaddvq_s16(total)));
        x[g].multiplier = vdupq_n_s16((int16_t)multipliers[g]);
    }
}

/* dot += words * factors[lane]. The compiler would otherwise regroup the sums, and spill them. */
#define EL_MLA(dot, words, factors, lane) \
    __asm__("mla %0.8h, %1.8h, %2.h[" #lane "]" : "+w"(dot) : "w"(words), "x"(factors))

#define EL_MLA_STEP(lane) \
    EL_UNROLL \
    for (uint32_t i = 0; i < eights * tokens; i++) { \
        const uint16x8_t shifted = words[lane / 4][i % eights] >> (lane % 4 * 4); \
        EL_MLA(dots[i], shifted, factors[i / eights], lane); \
    }

/* `eights` of rows from `row`, times `tokens`. They are constants with a product of at most 4. */
EL_INLINE void el_int4_pass(const el_matmul *p, const uint8_t *group, const el_int4_input *first,
    size_t row, uint32_t eights, uint32_t tokens, int32_t *out)
{
    el_ints low[4] = {{0}, {0}, {0}, {0}}, high[4] = {{0}, {0}, {0}, {0}};
    const size_t x_stride = p->x_stride / sizeof(uint16x8_t), out_stride = p->out_stride;
    for (uint32_t g = p->groups; g; g--, group += EL_INT4_GROUP_BYTES, first++) {
        const el_int4_input *x[EL_BATCH];
        uint16x8_t dots[4];
        EL_UNROLL
        for (uint32_t i = 0; i < eights * tokens; i++) {
            x[i] = (const el_int4_input *)((const uint16x8_t *)first + i / eights * x_stride);
            dots[i] = x[i]->bias;
        }
        EL_UNROLL
        for (uint32_t quarter = 0; quarter < 4u; quarter++) {
            const uint16_t *packed = (const uint16_t *)(const void *)group + 32u * quarter + row;
            uint16x8_t words[2][2], factors[EL_BATCH];
            EL_UNROLL
            for (uint32_t i = 0; i < eights * tokens; i++) {
                words[0][i % eights] = vld1q_u16(packed + i % eights * 8u);
                words[1][i % eights] = vld1q_u16(packed + i % eights * 8u + EL_TILE_ROWS);
                factors[i / eights] = x[i]->factors[quarter];
            }
            EL_MLA_STEP(0) EL_MLA_STEP(1) EL_MLA_STEP(2) EL_MLA_STEP(3)
            EL_MLA_STEP(4) EL_MLA_STEP(5) EL_MLA_STEP(6) EL_MLA_STEP(7)
        }
        EL_UNROLL
        for (uint32_t i = 0; i < eights * tokens; i++) {
            const int8_t *sub_scales =
                (const int8_t *)group + EL_SUB_SCALES + row + i % eights * 8u;
            const int16x8_t scale = el_vload_bytes(sub_scales) * x[i]->multiplier;
            low[i] = vmlal_s16(low[i], vget_low_s16((int16x8_t)dots[i]), vget_low_s16(scale));
            high[i] = vmlal_high_s16(high[i], (int16x8_t)dots[i], scale);
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < eights * tokens; i++) {
        int32_t *sums = out + i / eights * out_stride + row + i % eights * 8u;
        vst1q_s32(sums, low[i]);
        vst1q_s32(sums + 4, high[i]);
    }
}

static inline void el_int4_single(const el_matmul *p, const uint8_t *tile, const void *x,
    int32_t *out)
{
    el_int4_pass(p, tile, (const el_int4_input *)x, 0, 2, 1, out);
}

static inline void el_int4_batch(const el_matmul *p, const uint8_t *tile, const void *x,
    int32_t *out)
{
    for (size_t row = 0; row < EL_TILE_ROWS; row += 8u) {
        el_int4_pass(p, tile, (const el_int4_input *)x, row, 1, EL_BATCH, out);
    }
}

#endif
