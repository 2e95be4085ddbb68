/* SPDX-License-Identifier: MIT */
/* The multiplication of int4 and int5, with SMMLA for prefill. The layout is dotprod's, whose
 * kernel takes what is left after eights of tokens.
 *
 * SMMLA multiplies two tokens by two rows over eight columns, so tokens must be interleaved in
 * pairs. That is done for eight tokens and some groups at a time, in a panel on the stack which
 * several tiles then share.
 */
#ifndef EL_NIBBLES_H
#define EL_NIBBLES_H

#include "el_nibble_tile.h"

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define EL_I8MM
#elif defined(__clang__)
#define EL_I8MM __attribute__((target("i8mm")))
#else
#define EL_I8MM __attribute__((target("arch=armv8.2-a+i8mm")))
#endif

#define EL_PAIRS 4u
#define EL_PANEL_TOKENS (2u * EL_PAIRS)
#define EL_PANEL_GROUPS 32u
#define EL_PANEL_TILES 16u /* few enough to stay in the second-level cache from batch to batch */

/* One group of two tokens. Sums are in the order a.r0, a.r1, b.r0, b.r1. */
typedef struct {
    int8x16_t eighths[4];
    el_ints bias;
    int16x8_t multiplier; /* in the low half */
} el_token_pair;

typedef struct {
    el_token_pair pairs[EL_PANEL_GROUPS][EL_PAIRS];
    uint32_t first, count; /* groups */
} el_panel;

#define EL_LOW_HALVES(type, a, b) ((type)vzip1q_s64((int64x2_t)(a), (int64x2_t)(b)))
#define EL_HIGH_HALVES(type, a, b) ((type)vzip2q_s64((int64x2_t)(a), (int64x2_t)(b)))

static inline void el_fill_panel(const el_matmul *p, uint32_t token, el_panel *panel)
{
    for (uint32_t pair = 0; pair < EL_PAIRS; pair++, token += 2u) {
        const el_nibble_input *a = (const el_nibble_input *)el_for_token(p, p->prepared, token);
        const el_nibble_input *b =
            (const el_nibble_input *)el_for_token(p, p->prepared, token + 1u);
        a += panel->first;
        b += panel->first;
        for (uint32_t g = 0; g < panel->count; g++, a++, b++) {
            const el_token_pair both = {
                {EL_LOW_HALVES(int8x16_t, a->values[0], b->values[0]),
                    EL_HIGH_HALVES(int8x16_t, a->values[0], b->values[0]),
                    EL_LOW_HALVES(int8x16_t, a->values[1], b->values[1]),
                    EL_HIGH_HALVES(int8x16_t, a->values[1], b->values[1])},
                EL_LOW_HALVES(el_ints, a->bias, b->bias),
                (int16x8_t)vzip1q_s32((el_ints)a->multiplier, (el_ints)b->multiplier)};
            panel->pairs[g][pair] = both;
        }
    }
}

/* weights[two][eighth] has eight columns of the quad's first or last two rows. */
EL_INLINE void el_unpack_twos(const uint8_t *quad, uint32_t bits, int8x16_t weights[2][4])
{
    if (bits == 5u) {
        int8x16_t fours[8];
        el_unpack_quad(quad, bits, fours);
        EL_UNROLL
        for (uint32_t i = 0; i < 4u; i++) {
            const el_ints a = (el_ints)fours[2u * i], b = (el_ints)fours[2u * i + 1u];
            weights[0][i] = (int8x16_t)vzip1q_s32(a, b);
            weights[1][i] = (int8x16_t)vzip2q_s32(a, b);
        }
        return;
    }
    EL_UNROLL
    for (uint32_t i = 0; i < 4u; i++) { /* zipping before unpacking takes half as many */
        const uint8_t *first = quad + i / 2u * 2u * EL_QUARTER_STRIDE(bits);
        const uint32x4_t a = (uint32x4_t)vld1q_u8(first);
        const uint32x4_t b = (uint32x4_t)vld1q_u8(first + EL_QUARTER_STRIDE(bits));
        const uint8x16_t packed = (uint8x16_t)(i % 2u ? vzip2q_u32(a, b) : vzip1q_u32(a, b));
        weights[i % 2u][i / 2u] = (int8x16_t)(packed & 15);
        weights[i % 2u][i / 2u + 2u] = (int8x16_t)(packed >> 4);
    }
}

/* Four rows times the panel. Panels after a row's first add to its sums. */
EL_I8MM EL_INLINE void el_quad_by_panel(const uint8_t *tile, size_t quad, const el_panel *panel,
    uint32_t bits, int32_t *out, size_t out_stride)
{
    const uint8_t *group = tile + panel->first * EL_GROUP_BYTES(bits);
    el_ints sums[EL_PAIRS][2] = {{{0}, {0}}, {{0}, {0}}, {{0}, {0}}, {{0}, {0}}};
    for (uint32_t g = 0; g < panel->count; g++, group += EL_GROUP_BYTES(bits)) {
        const el_ints four = (el_ints)el_quad_sub_scales(group, quad, bits);
        const int16x4_t sub_scales[2] = {
            (int16x4_t)vdup_laneq_s32(four, 0), (int16x4_t)vdup_laneq_s32(four, 1)};
        int8x16_t weights[2][4];
        el_unpack_twos(group + quad * EL_QUAD_STRIDE(bits), bits, weights);
        EL_UNROLL
        for (uint32_t i = 0; i < 2u * EL_PAIRS; i++) {
            const el_token_pair *x = &panel->pairs[g][i / 2u];
            el_ints dot = x->bias;
            EL_UNROLL
            for (uint32_t eighth = 0; eighth < 4u; eighth++) {
                __asm__("smmla %0.4s, %1.16b, %2.16b"
                        : "+w"(dot) : "w"(x->eighths[eighth]), "w"(weights[i % 2u][eighth]));
            }
            const el_ints scales = vmull_s16(sub_scales[i % 2u], vget_low_s16(x->multiplier));
            sums[i / 2u][i % 2u] = vmlaq_s32(sums[i / 2u][i % 2u], dot, scales);
        }
    }
    EL_UNROLL
    for (uint32_t token = 0; token < EL_PANEL_TOKENS; token++) {
        const el_ints *twos = sums[token / 2u];
        const el_ints sum = token % 2u ? EL_HIGH_HALVES(el_ints, twos[0], twos[1])
                                       : EL_LOW_HALVES(el_ints, twos[0], twos[1]);
        int32_t *to = out + token * out_stride + 4u * quad;
        vst1q_s32(to, panel->first ? vld1q_s32(to) + sum : sum);
    }
}

EL_I8MM EL_INLINE void el_tiles_by_panel(const el_matmul *p, uint32_t bits, uint32_t token)
{
    const size_t tile_bytes = (size_t)p->groups * EL_GROUP_BYTES(bits) + EL_ROW_SCALE_BYTES;
    el_panel panel;
    for (panel.first = 0; panel.first < p->groups; panel.first += EL_PANEL_GROUPS) {
        panel.count = el_least(p->groups - panel.first, EL_PANEL_GROUPS);
        el_fill_panel(p, token, &panel);
        for (uint32_t t = 0; t < p->n_tiles; t++) {
            EL_KEEP_LOOP
            for (size_t quad = 0; quad < EL_QUADS; quad++) {
                el_quad_by_panel(p->tiles + t * tile_bytes, quad, &panel, bits,
                    p->out + token * p->out_stride + t * EL_TILE_ROWS, p->out_stride);
            }
        }
    }
}

/* Apart from its callers, which are compiled without SMMLA. */
EL_I8MM EL_APART static void el_multiply_eight(const el_matmul *p, uint32_t bits, uint32_t token)
{
    if (bits == 5u) {
        el_tiles_by_panel(p, 5, token);
    } else {
        el_tiles_by_panel(p, 4, token);
    }
}

EL_INLINE void el_multiply_nibbles(const el_matmul *p, uint32_t bits, void (*run)(const el_batch *))
{
    const size_t tile_bytes = (size_t)p->groups * EL_GROUP_BYTES(bits) + EL_ROW_SCALE_BYTES;
    const uint32_t paired = p->n_tokens - p->n_tokens % EL_PANEL_TOKENS;
    el_matmul some = *p;
    for (uint32_t first = 0; first < p->n_tiles; first += EL_PANEL_TILES) {
        some.tiles = p->tiles + first * tile_bytes;
        some.n_tiles = el_least(p->n_tiles - first, EL_PANEL_TILES);
        some.out = p->out + first * EL_TILE_ROWS;
        for (uint32_t token = 0; token < paired; token += EL_PANEL_TOKENS) {
            el_multiply_eight(&some, bits, token);
        }
        el_multiply_tiles(&some, bits, paired, EL_NIBBLE_BATCH(bits), run);
    }
}

#endif
