/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, with SMMLA for prefill. The layout is dotprod's.
 *
 * SMMLA multiplies two tokens by two rows over eight columns, so tokens must be interleaved in
 * pairs. That is done for eight tokens and some groups at a time, in a panel on the stack which
 * several tiles then share.
 */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_int4_quad.h"

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define EL_I8MM
#elif defined(__clang__)
#define EL_I8MM __attribute__((target("i8mm")))
#else
#define EL_I8MM __attribute__((target("arch=armv8.2-a+i8mm")))
#endif

#define EL_PAIRS 4u
#define EL_BATCH (2u * EL_PAIRS)
#define EL_PANEL_GROUPS 32u
#define EL_PANEL_TILES 16u /* few enough to stay in the second-level cache from batch to batch */

/* One group of two tokens. Sums are in the order a.r0, a.r1, b.r0, b.r1. */
typedef struct {
    int8x16_t eighths[4];
    el_ints bias, multiplier;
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
        const el_int4_input *a = (const el_int4_input *)el_for_token(p, p->prepared, token);
        const el_int4_input *b = (const el_int4_input *)el_for_token(p, p->prepared, token + 1u);
        a += panel->first;
        b += panel->first;
        for (uint32_t g = 0; g < panel->count; g++, a++, b++) {
            const el_token_pair both = {
                {EL_LOW_HALVES(int8x16_t, a->values[0], b->values[0]),
                    EL_HIGH_HALVES(int8x16_t, a->values[0], b->values[0]),
                    EL_LOW_HALVES(int8x16_t, a->values[1], b->values[1]),
                    EL_HIGH_HALVES(int8x16_t, a->values[1], b->values[1])},
                EL_LOW_HALVES(el_ints, a->bias, b->bias),
                EL_LOW_HALVES(el_ints, a->multiplier, b->multiplier)};
            panel->pairs[g][pair] = both;
        }
    }
}

/* weights[two][eighth] has eight columns of the quad's first or last two rows. */
EL_INLINE void el_unpack_twos(const uint8_t *quad, int8x16_t weights[2][4])
{
    EL_UNROLL
    for (uint32_t i = 0; i < 2u; i++, quad += 32) {
        const uint32x4_t a = (uint32x4_t)vld1q_u8(quad), b = (uint32x4_t)vld1q_u8(quad + 16);
        el_unpack((uint8x16_t)vzip1q_u32(a, b), &weights[0][i], &weights[0][i + 2u]);
        el_unpack((uint8x16_t)vzip2q_u32(a, b), &weights[1][i], &weights[1][i + 2u]);
    }
}

/* Four rows times the panel. Panels after a row's first add to its sums. */
EL_I8MM static void el_quad_by_panel(const uint8_t *tile, size_t quad, const el_panel *panel,
    int32_t *out, size_t out_stride)
{
    const uint8_t *group = tile + panel->first * EL_INT4_GROUP_BYTES;
    el_ints sums[EL_PAIRS][2] = {{{0}, {0}}, {{0}, {0}}, {{0}, {0}}, {{0}, {0}}};
    for (uint32_t g = 0; g < panel->count; g++, group += EL_INT4_GROUP_BYTES) {
        const el_ints four = el_quad_sub_scales(group, quad);
        const el_ints sub_scales[2] = {
            EL_LOW_HALVES(el_ints, four, four), EL_HIGH_HALVES(el_ints, four, four)};
        int8x16_t weights[2][4];
        el_unpack_twos(group + quad * EL_QUAD_BYTES, weights);
        EL_UNROLL
        for (uint32_t i = 0; i < 2u * EL_PAIRS; i++) {
            const el_token_pair *x = &panel->pairs[g][i / 2u];
            el_ints dot = x->bias;
            EL_UNROLL
            for (uint32_t eighth = 0; eighth < 4u; eighth++) {
                __asm__("smmla %0.4s, %1.16b, %2.16b"
                        : "+w"(dot) : "w"(x->eighths[eighth]), "w"(weights[i % 2u][eighth]));
            }
            sums[i / 2u][i % 2u] =
                vmlaq_s32(sums[i / 2u][i % 2u], dot, sub_scales[i % 2u] * x->multiplier);
        }
    }
    EL_UNROLL
    for (uint32_t token = 0; token < EL_BATCH; token++) {
        const el_ints *twos = sums[token / 2u];
        const el_ints sum = token % 2u ? EL_HIGH_HALVES(el_ints, twos[0], twos[1])
                                       : EL_LOW_HALVES(el_ints, twos[0], twos[1]);
        int32_t *to = out + token * out_stride + 4u * quad;
        vst1q_s32(to, panel->first ? vld1q_s32(to) + sum : sum);
    }
}

static inline void el_int4_batch(const el_matmul *p, size_t tile_bytes, uint32_t first,
    uint32_t end, uint32_t token)
{
    el_panel panel;
    for (panel.first = 0; panel.first < p->groups; panel.first += EL_PANEL_GROUPS) {
        panel.count = el_least(p->groups - panel.first, EL_PANEL_GROUPS);
        el_fill_panel(p, token, &panel);
        for (uint32_t t = first; t < end; t++) {
            for (size_t quad = 0; quad < EL_QUADS; quad++) {
                el_quad_by_panel(p->tiles + t * tile_bytes, quad, &panel,
                    p->out + token * p->out_stride + t * EL_TILE_ROWS, p->out_stride);
            }
        }
    }
}

static void el_multiply_int4(const el_matmul *p)
{
    const size_t scales_at = (size_t)p->groups * EL_INT4_GROUP_BYTES;
    const size_t tile_bytes = scales_at + EL_ROW_SCALE_BYTES;
    const uint32_t batched = p->n_tokens - p->n_tokens % EL_BATCH;
    for (uint32_t first = 0; first < p->n_tiles; first += EL_PANEL_TILES) {
        const uint32_t end = el_least(first + EL_PANEL_TILES, p->n_tiles);
        for (uint32_t token = 0; token < batched; token += EL_BATCH) {
            el_int4_batch(p, tile_bytes, first, end, token);
        }
        for (uint32_t t = first; t < end; t++) {
            const uint8_t *tile = p->tiles + t * tile_bytes;
            int32_t *out = p->out + t * EL_TILE_ROWS;
            for (uint32_t token = batched; token < p->n_tokens; token++) {
                el_int4_single(p, tile, el_for_token(p, p->prepared, token),
                    out + token * p->out_stride);
            }
            el_scale_rows(tile + scales_at, p->n_tokens, out, p->out_stride);
        }
    }
}

static const el_matrix_kernel el_int4 = {
    el_prepare_int4, el_multiply_int4, EL_TILE_ROWS, sizeof(el_int4_input)};

#endif
