/* SPDX-License-Identifier: MIT */
#ifndef EL_ROTATE_H
#define EL_ROTATE_H

#include "el_rotation.h"
#include "el_vector.h"

/* Where a pair's values are neighbours, each lane takes its partner from the lane beside it. */
static inline void el_rotate_neighbours(const el_rotation *rotation, const int32_t *x, int32_t *out)
{
    const el_ints is_first = (el_vlane_numbers() & 1) - 1;
    for (uint32_t i = 0, count = 2u * rotation->pairs; i < count; i += EL_LANES) {
        el_ints cos = {0}, sin = {0};
        for (uint32_t lane = 0; lane < el_least(count - i, EL_LANES); lane++) {
            cos[lane] = rotation->cos[(i + lane) / 2u];
            sin[lane] = rotation->sin[(i + lane) / 2u];
        }
        for (uint32_t head = 0, at = i; head < rotation->n_heads; head++, at += rotation->dim) {
            const el_ints own = el_vload(x + at, count - i);
            const el_ints across = el_vmul_q16(el_vswap_pairs(own), sin);
            const el_ints negated_if_first = (across ^ is_first) - is_first;
            el_vstore(out + at, count - i, el_vmul_q16(own, cos) + negated_if_first);
        }
    }
}

static inline void el_rotate(const el_rotation *rotation, const int32_t *x, int32_t *out)
{
    const uint32_t pairs = rotation->pairs, partner = rotation->partner;
    if (rotation->pitch == 2u) {
        el_rotate_neighbours(rotation, x, out);
        return;
    }
    for (uint32_t i = 0; i < pairs; i += EL_LANES) {
        const uint32_t left = pairs - i;
        const el_ints cos = el_vload(rotation->cos + i, left);
        const el_ints sin = el_vload(rotation->sin + i, left);
        for (uint32_t head = 0, at = i; head < rotation->n_heads; head++, at += rotation->dim) {
            const el_ints a = el_vload(x + at, left), b = el_vload(x + at + partner, left);
            el_vstore(out + at, left, el_vmul_q16(a, cos) - el_vmul_q16(b, sin));
            el_vstore(out + at + partner, left, el_vmul_q16(b, cos) + el_vmul_q16(a, sin));
        }
    }
}

#endif
