/* SPDX-License-Identifier: MIT */
/* Rounds one head of one token into a cache block, with a loop for each layout of the kernels. */
#ifndef EL_WRITE_SLOT_H
#define EL_WRITE_SLOT_H

#include "el_keys.h"
#include "el_values.h"

__attribute__((always_inline)) static inline void el_write_lanes(const int32_t *x, uint32_t dim,
    el_divisor divisor, int8_t *entries, uint32_t slot, uint32_t lane_dims, uint32_t lane_slots)
{
    const uint32_t within = slot % lane_slots;
    entries += (slot - within) * lane_dims + within;
    /* el_divide, with the flip added as it rounds. Hidden constants let the compiler use MLA. */
    uint32_t halves[2] = {(EL_CACHE_FLIP >> (within % 2u * 8u) & 255u) << 22 | 1u << 21,
        (EL_CACHE_FLIP >> ((within + lane_slots) % 2u * 8u) & 255u) << 22 | 1u << 21};
    __asm__("" : "+r"(halves[0]), "+r"(halves[1]));
#if defined(__clang__) || __GNUC__ >= 8
#pragma GCC unroll 4
#endif
    for (uint32_t first = 0; first < dim; first += lane_dims, entries += lane_dims * EL_KEY_BLOCK) {
#if defined(__clang__) || __GNUC__ >= 8
#pragma GCC unroll 8
#endif
        for (uint32_t i = 0; i < lane_dims; i++) {
            if (first + i < dim) {
                const int32_t product = (*x++ >> divisor.drop) * divisor.reciprocal;
                entries[i * lane_slots] = (int8_t)(((uint32_t)product + halves[i % 2u]) >> 22);
            }
        }
    }
}

/* An int16 entry is x >> divisor.drop, and an int8 entry is el_divide(x, divisor). */
static inline void el_write_slot(const el_cache *cache, const int32_t *x, el_divisor divisor,
    uint8_t *block, uint32_t slot)
{
    void *entries = block + EL_BLOCK_SCALES;
    const uint32_t dim = el_dim(cache);
    if (el_is_int16(cache)) {
        int16_t *wide = (int16_t *)entries + slot * EL_LANE;
        for (uint32_t i = 0; i < dim; i++) {
            wide[i / EL_LANE * EL_LANE * EL_KEY_BLOCK + i % EL_LANE] =
                (int16_t)(x[i] >> divisor.drop);
        }
#ifdef EL_VALUES_ALONE
    } else if (cache->lane_dims != EL_LANE) {
        el_write_lanes(x, dim, divisor, (int8_t *)entries, slot, EL_VALUES_ALONE);
#endif
    } else {
        el_write_lanes(x, dim, divisor, (int8_t *)entries, slot, EL_LANE, EL_KEY_LANE_SLOTS);
    }
}

#endif
