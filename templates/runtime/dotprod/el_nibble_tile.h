/* SPDX-License-Identifier: MIT */
/* A tile of int4 or int5 weights times prepared tokens, with SDOT.
 *
 * A group has a vector of [4 rows][4 bytes] for each quad of rows and each quarter, and byte i of a
 * row holds columns i and i + 16. int4 keeps a quad's four together, so that they load in pairs.
 * int5 keeps a quarter's together, so that one vector of fifth bits serves a quad.
 */
#ifndef EL_NIBBLE_TILE_H
#define EL_NIBBLE_TILE_H

#include "el_sdot.h"
#include "el_unpack.h"

#define EL_NIBBLE_BATCH(bits) 8u
#define EL_QUAD_STRIDE(bits) ((bits) == 4u ? 64u : 16u)
#define EL_QUARTER_STRIDE(bits) ((bits) == 4u ? 16u : 64u)

typedef struct {
    int8x16_t values[2];
    el_ints bias; /* these two are the same in every lane */
    int16x8_t multiplier;
} el_nibble_input;

EL_INLINE void el_prepare_nibbles(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    uint32_t bits, el_nibble_input *x)
{
    for (uint32_t g = 0; g < groups; g++, values += EL_GROUP) {
        const int8x16_t low = vld1q_s8(values), high = vld1q_s8(values + 16);
        x[g].values[0] = low;
        x[g].values[1] = high;
        x[g].bias = vdupq_n_s32(el_bias_of(low, high, bits));
        x[g].multiplier = vdupq_n_s16((int16_t)multipliers[g]);
    }
}

EL_INLINE void el_unpack_quad(const uint8_t *quad, uint32_t bits, int8x16_t *weights)
{
    const uint8x16_t negative = el_negatives(quad + EL_FIFTHS, bits);
    EL_UNROLL
    for (uint32_t i = 0; i < 8u; i++) {
        const uint8x16_t packed = vld1q_u8(quad + i / 2u * EL_QUARTER_STRIDE(bits));
        weights[i / 2u + i % 2u * 4u] = el_unpack(packed, negative, i / 2u, i % 2u, bits);
    }
}

/* The sub-scales from a quad's on. The last quad reads four more bytes of the tile. */
EL_INLINE int16x8_t el_quad_sub_scales(const uint8_t *group, size_t quad, uint32_t bits)
{
    return el_vload_bytes((const int8_t *)group + EL_SUB_SCALES(bits) + 4u * quad);
}

/* Adds one el_nibble_input times a quad, and steps `x` to the next token. In C, both compilers load
 * all the tokens at once, and spill them. */
EL_WITH_DOTS EL_INLINE el_ints el_add_token(el_ints sum, const int8x16_t *w, int16x8_t sub_scales,
    const int8_t **x, size_t x_stride)
{
    __asm__("ld1 {v28.16b, v29.16b, v30.16b, v31.16b}, [%[x]], %[stride]\n\t"
            "smull v31.4s, v31.4h, %[sub_scales].4h\n\t"
            "sdot v30.4s, %2.16b, v28.4b[0]\n\t"
            "sdot v30.4s, %3.16b, v28.4b[1]\n\t"
            "sdot v30.4s, %4.16b, v28.4b[2]\n\t"
            "sdot v30.4s, %5.16b, v28.4b[3]\n\t"
            "sdot v30.4s, %6.16b, v29.4b[0]\n\t"
            "sdot v30.4s, %7.16b, v29.4b[1]\n\t"
            "sdot v30.4s, %8.16b, v29.4b[2]\n\t"
            "sdot v30.4s, %9.16b, v29.4b[3]\n\t"
            "mla %[sum].4s, v30.4s, v31.4s"
            : [sum] "+w"(sum), [x] "+&r"(*x)
            : "w"(w[0]), "w"(w[1]), "w"(w[2]), "w"(w[3]), "w"(w[4]), "w"(w[5]), "w"(w[6]),
            "w"(w[7]), [sub_scales] "w"(sub_scales), [stride] "r"(x_stride)
            : "v28", "v29", "v30", "v31", "memory");
    return sum;
}

EL_WITH_DOTS EL_INLINE void el_quad_by_tokens(const el_batch *batch, size_t quad, uint32_t bits,
    uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride, out_stride = p->out_stride;
    const uint8_t *group = batch->tile;
    const el_nibble_input *x = (const el_nibble_input *)el_for_token(p, p->prepared, batch->token);
    el_ints sums[EL_MOST_TOKENS] = {{0}, {0}, {0}, {0}, {0}, {0}, {0}, {0}};
    for (uint32_t g = p->groups; g; g--, group += EL_GROUP_BYTES(bits), x++) {
        const int16x8_t sub_scales = el_quad_sub_scales(group, quad, bits);
        const int8_t *next = (const int8_t *)x;
        int8x16_t weights[8];
        el_unpack_quad(group + quad * EL_QUAD_STRIDE(bits), bits, weights);
        EL_UNROLL
        for (uint32_t token = 0; token < tokens; token++) {
            sums[token] = el_add_token(sums[token], weights, sub_scales, &next, x_stride);
        }
    }
    EL_UNROLL
    for (uint32_t token = 0; token < tokens; token++) {
        vst1q_s32(batch->out + token * out_stride + 4u * quad, sums[token]);
    }
}

/* One or two tokens stay in registers, so they take the whole tile in one pass. */
EL_WITH_DOTS EL_INLINE void el_tokens_by_quads(const el_batch *batch, uint32_t bits,
    uint32_t tokens)
{
    const el_matmul *p = batch->p;
    const size_t x_stride = p->x_stride / sizeof(el_ints);
    const uint8_t *group = batch->tile;
    const el_nibble_input *x = (const el_nibble_input *)el_for_token(p, p->prepared, batch->token);
    el_ints sums[2u * EL_QUADS] = {{0}, {0}, {0}, {0}, {0}, {0}, {0}, {0}};
    for (uint32_t g = p->groups; g; g--, group += EL_GROUP_BYTES(bits), x++) {
        const int8x16_t bytes = vld1q_s8((const int8_t *)group + EL_SUB_SCALES(bits));
        const int16x8_t widened[2] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
        const el_nibble_input inputs[2] = {
            *x, *(const el_nibble_input *)((const el_ints *)x + (tokens - 1u) * x_stride)};
        EL_UNROLL
        for (uint32_t quad = 0; quad < EL_QUADS; quad++) {
            const int16x8_t sub_scales = widened[quad / 2u];
            int8x16_t weights[8];
            el_unpack_quad(group + quad * EL_QUAD_STRIDE(bits), bits, weights);
            EL_UNROLL
            for (uint32_t token = 0; token < tokens; token++) {
                const el_nibble_input *own = &inputs[token];
                const el_ints half = el_dot_16(own->bias, weights, own->values[0]);
                const el_ints scales =
                    quad % 2u ? vmull_high_s16(sub_scales, own->multiplier)
                              : vmull_s16(vget_low_s16(sub_scales), vget_low_s16(own->multiplier));
                el_ints *sum = &sums[token * EL_QUADS + quad];
                *sum = vmlaq_s32(*sum, el_dot_16(half, weights + 4, own->values[1]), scales);
                /* Without this, GCC unpacks every quad first, and spills them. */
                __asm__ volatile("" : "+w"(*sum));
            }
        }
    }
    EL_UNROLL
    for (uint32_t i = 0; i < tokens * EL_QUADS; i++) {
        vst1q_s32(batch->out + i / EL_QUADS * p->out_stride + i % EL_QUADS * 4u, sums[i]);
    }
}

EL_WITH_DOTS EL_INLINE void el_nibble_tile(const el_batch *batch, uint32_t bits, uint32_t tokens)
{
    if (tokens <= 2u) {
        el_tokens_by_quads(batch, bits, tokens);
        return;
    }
    EL_KEEP_LOOP
    for (size_t quad = 0; quad < EL_QUADS; quad++) {
        el_quad_by_tokens(batch, quad, bits, tokens);
    }
}

#endif
