/* SPDX-License-Identifier: MIT */
/* Rotates pairs of mantissas. */
#ifndef EL_ROTATE_H
#define EL_ROTATE_H

#include "el_rotation.h"

static inline void el_rotate(const el_rotation *rotation, const int32_t *x, int32_t *out)
{
    const uint32_t pairs = rotation->pairs, pitch = rotation->pitch, partner = rotation->partner;
    for (uint32_t head = rotation->n_heads; head;
         head--, x += rotation->dim, out += rotation->dim) {
        for (uint32_t i = 0, at = 0; i < pairs; i++, at += pitch) {
            const int32_t a = x[at], b = x[at + partner];
            const int32_t cos = rotation->cos[i], sin = rotation->sin[i];
            out[at] = el_mul_q16(a, cos) - el_mul_q16(b, sin);
            out[at + partner] = el_mul_q16(b, cos) + el_mul_q16(a, sin);
        }
    }
}

#endif
