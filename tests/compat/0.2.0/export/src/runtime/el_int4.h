/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, for any processor.
 *
 * A tile has four rows. In a group each row has 16 bytes, and byte i holds columns i and i + 16.
 */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_matrix.h"

#define EL_INT4_ROWS 4u

static inline int32_t el_dot_int4(const uint8_t *weights, const int8_t *values)
{
    int16_t sum = 0; /* at most 32 * 8 * 127 */
    for (uint32_t i = 0; i < 16u; i++) {
        const int32_t low = (weights[i] & 15) - 8, high = (weights[i] >> 4) - 8;
        sum = (int16_t)(sum + low * values[i] + high * values[i + 16u]);
    }
    return sum;
}

static void el_multiply_int4(const el_matmul *p)
{
    const size_t group_bytes = EL_INT4_ROWS * 17u;
    const uint8_t *tile = p->tiles;
    for (uint32_t t = 0; t < p->n_tiles; t++) {
        const int16_t *scales = (const int16_t *)(const void *)(tile + p->groups * group_bytes);
        for (uint32_t token = 0; token < p->n_tokens; token++) {
            const int8_t *values = (const int8_t *)el_for_token(p, p->values, token);
            const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, token);
            int32_t *out = p->out + token * p->out_stride + t * EL_INT4_ROWS;
            for (uint32_t row = 0; row < EL_INT4_ROWS; row++) {
                int32_t sum = 0;
                for (uint32_t g = 0; g < p->groups; g++) {
                    const uint8_t *group = tile + g * group_bytes;
                    const int32_t sub_scale = (int8_t)group[EL_INT4_ROWS * 16u + row];
                    const int32_t dot = el_dot_int4(group + row * 16u, values + g * EL_GROUP);
                    sum += dot * sub_scale * multipliers[g];
                }
                out[row] = el_mul_q16(sum, scales[row]);
            }
        }
        tile = (const uint8_t *)(scales + EL_INT4_ROWS);
    }
}

static const el_matrix_kernel el_int4 = {NULL, el_multiply_int4, EL_INT4_ROWS, 0};

#endif
