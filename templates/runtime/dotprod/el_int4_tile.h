/* SPDX-License-Identifier: MIT */
/* A tile of int4 weights times eight prepared tokens, four rows at a time. */
#ifndef EL_INT4_TILE_H
#define EL_INT4_TILE_H

#include "el_int4_quad.h"

#define EL_BATCH 8u

/* Adds one el_int4_input times a quad, and steps `x` to the next token. In C, both compilers load
 * all eight tokens at once, and spill them. */
EL_DOTPROD EL_INLINE el_ints el_add_token(el_ints sum, const int8x16_t *w, el_ints sub_scales,
    const int8_t **x, size_t x_stride)
{
    __asm__("ld1 {v28.16b, v29.16b, v30.16b, v31.16b}, [%[x]], %[stride]\n\t"
            "mul v31.4s, v31.4s, %[sub_scales].4s\n\t"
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

EL_DOTPROD static void el_int4_batch(const el_matmul *p, const uint8_t *tile, const void *input,
    int32_t *out)
{
    const size_t x_stride = p->x_stride, out_stride = p->out_stride;
    for (size_t quad = 0; quad < EL_QUADS; quad++) {
        const uint8_t *group = tile;
        const el_int4_input *first = (const el_int4_input *)input;
        el_ints sums[EL_BATCH] = {{0}, {0}, {0}, {0}, {0}, {0}, {0}, {0}};
        for (uint32_t g = p->groups; g; g--, group += EL_INT4_GROUP_BYTES, first++) {
            const el_ints sub_scales = el_quad_sub_scales(group, quad);
            const int8_t *next = (const int8_t *)first;
            int8x16_t weights[8];
            el_unpack_quad(group + quad * EL_QUAD_BYTES, weights);
            EL_UNROLL
            for (uint32_t token = 0; token < EL_BATCH; token++) {
                sums[token] = el_add_token(sums[token], weights, sub_scales, &next, x_stride);
            }
        }
        EL_UNROLL
        for (uint32_t token = 0; token < EL_BATCH; token++) {
            vst1q_s32(out + token * out_stride + 4u * quad, sums[token]);
        }
    }
}

#endif
