/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h, for any processor.
 *
 * A tile has four rows. In a group each row has its 32 values in order.
 */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_matrix.h"

#define EL_INT8_ROWS 4u

static inline int32_t el_dot_int8(const int8_t *weights, const int8_t *values)
{
    int32_t sum = 0;
    for (uint32_t i = 0; i < EL_GROUP; i++) {
        sum += weights[i] * values[i];
    }
    return sum;
}

static void el_multiply_int8(const el_matmul *p)
{
    const size_t group_bytes = EL_INT8_ROWS * EL_GROUP;
    const int8_t *tile = (const int8_t *)p->tiles;
    for (uint32_t t = 0; t < p->n_tiles; t++) {
        const int16_t *scales = (const int16_t *)(const void *)(tile + p->groups * group_bytes);
        for (uint32_t token = 0; token < p->n_tokens; token++) {
            const int8_t *values = (const int8_t *)el_for_token(p, p->values, token);
            const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, token);
            int32_t *out = p->out + token * p->out_stride + t * EL_INT8_ROWS;
            for (uint32_t row = 0; row < EL_INT8_ROWS; row++) {
                int32_t sum = 0;
                for (uint32_t g = 0; g < p->groups; g++) {
                    const int8_t *weights = tile + g * group_bytes + row * EL_GROUP;
                    sum += el_dot_int8(weights, values + g * EL_GROUP) * multipliers[g];
                }
                out[row] = el_mul_q16(sum, scales[row]);
            }
        }
        tile = (const int8_t *)(scales + EL_INT8_ROWS);
    }
}

static const el_matrix_kernel el_int8 = {NULL, el_multiply_int8, EL_INT8_ROWS, 0};

#endif
