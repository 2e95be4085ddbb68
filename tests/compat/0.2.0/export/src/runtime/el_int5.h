/* SPDX-License-Identifier: MIT */
/* The int5 matrix kernel of el_matrix.h, for any processor.
 *
 * A tile has four rows. A group is [4 quarters][4 rows][4 bytes] of nibbles, where byte i of a row
 * holds columns i and i + 16, and then [4 rows][4 bytes] of fifth bits; see el_format.h.
 */
#ifndef EL_INT5_H
#define EL_INT5_H

#include "el_matrix.h"

#define EL_INT5_ROWS 4u
#define EL_INT5_PLANE (EL_INT5_ROWS * 4u) /* the bytes of a quarter, and of the fifth bits */

/* `row` is the row's first byte in the group. The sum may need 17 bits. */
static inline int32_t el_dot_int5(const uint8_t *row, const int8_t *values)
{
    int32_t sum = 0;
    for (uint32_t i = 0; i < 4u; i++) {
        uint32_t fifths = row[4u * EL_INT5_PLANE + i];
        for (uint32_t quarter = 0; quarter < 4u; quarter++, fifths >>= 1) {
            const uint32_t both = row[quarter * EL_INT5_PLANE + i], column = 4u * quarter + i;
            const int32_t low = (int32_t)((both & 15u) | (fifths & 1u) << 4) - 16;
            const int32_t high = (int32_t)(both >> 4 | (fifths & 16u)) - 16;
            sum += low * values[column] + high * values[column + 16u];
        }
    }
    return sum;
}

static void el_multiply_int5(const el_matmul *p)
{
    const size_t group_bytes = EL_INT5_ROWS * 21u;
    const uint8_t *tile = p->tiles;
    for (uint32_t t = 0; t < p->n_tiles; t++) {
        const int16_t *scales = (const int16_t *)(const void *)(tile + p->groups * group_bytes);
        for (uint32_t token = 0; token < p->n_tokens; token++) {
            const int8_t *values = (const int8_t *)el_for_token(p, p->values, token);
            const int32_t *multipliers = (const int32_t *)el_for_token(p, p->multipliers, token);
            int32_t *out = p->out + token * p->out_stride + t * EL_INT5_ROWS;
            for (uint32_t row = 0; row < EL_INT5_ROWS; row++) {
                int32_t sum = 0;
                for (uint32_t g = 0; g < p->groups; g++) {
                    const uint8_t *group = tile + g * group_bytes;
                    const int32_t sub_scale = (int8_t)group[5u * EL_INT5_PLANE + row];
                    const int32_t dot = el_dot_int5(group + row * 4u, values + g * EL_GROUP);
                    sum += dot * sub_scale * multipliers[g];
                }
                out[row] = el_mul_q16(sum, scales[row]);
            }
        }
        tile = (const uint8_t *)(scales + EL_INT5_ROWS);
    }
}

static const el_matrix_kernel el_int5 = {NULL, el_multiply_int5, EL_INT5_ROWS, 0};

#endif
