/* SPDX-License-Identifier: MIT */
/* Rounds one head of one token into a cache block. Dimension i goes i * pitch + (i & ~7) * skip
 * entries from the slot's first. */
#ifndef EL_WRITE_SLOT_H
#define EL_WRITE_SLOT_H

#include "el_helium.h"
#include "el_lanes.h"

#define EL_WRITE_ROUTINE(name, round, store)                                                       \
    EL_ROUTINE(void, name, (const int32_t *x, uint32_t dim, void *entries, int32_t reciprocal,     \
                   int32_t left, uint32_t pitch, uint32_t skip),                                   \
        "   mov r12, sp\n push {r4-r6, lr}\n ldm r12, {r4-r6}\n"                                   \
        "   mov r12, #0\n sqshl r3, #9\n"                                                          \
        EL_VECTORS(32, "r1",                                                                       \
            "vidup.u32 q1, r12, #1\n vmul.i32 q2, q1, r5\n vbic.i32 q1, #7\n"                      \
            "vmla.s32 q2, q1, r6\n"                                                                \
            "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r4\n" round store)                             \
        "   pop {r4-r6, pc}\n")

/* The rounding is that of el_round.h. */
EL_WRITE_ROUTINE(el_write_int8, "vqrdmulh.s32 q0, q0, r3\n", "vstrb.32 q0, [r2, q2]\n")
EL_WRITE_ROUTINE(el_write_int16, "", "vstrh.32 q0, [r2, q2, uxtw #1]\n")

/* An int16 entry is x >> divisor.drop, and an int8 entry is el_divide(x, divisor). */
static inline void el_write_slot(const el_cache *cache, const int32_t *x, el_divisor divisor,
    uint8_t *block, uint32_t slot)
{
    const int wide = el_is_int16(cache), in_lanes = cache->lane_slots == 1u;
    const uint32_t slot_bytes = wide ? 2u * EL_LANE : in_lanes ? EL_LANE : 1u;
    void *entries = block + EL_BLOCK_SCALES + slot * slot_bytes;
    (wide ? el_write_int16 : el_write_int8)(x, el_dim(cache), entries, divisor.reciprocal,
        -divisor.drop, cache->lane_slots, in_lanes ? EL_KEY_BLOCK - 1u : 0u);
}

#endif
