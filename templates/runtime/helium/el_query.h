/* SPDX-License-Identifier: MIT */
/* A query head in 16 bits, and its scores against a block of keys; portable/el_query.h has the
 * sums.
 *
 * Keys are in lanes of 8 dimensions, so a lane of a key is a vector. Four slots go at a time.
 */
#ifndef EL_QUERY_H
#define EL_QUERY_H

#include "el_helium.h"
#include "el_lanes.h"
#include "el_shift.h"

EL_ROUTINE(void, el_narrow, (const int32_t *x, uint32_t count, int32_t left, int16_t *out,
               int32_t scale, int32_t last_left),
    "   push {r4, lr}\n ldrd r4, r12, [sp, #8]\n"
    EL_VECTORS(32, "r1",
        "vldrw.u32 q0, [r0], #16\n vshl.s32 q0, r2\n vmul.i32 q0, q0, r4\n vrshl.s32 q0, r12\n"
        "vstrh.32 q0, [r3], #8\n")
    "   pop {r4, pc}\n")

/* The query is padded with zeros to whole lanes. */
static inline void el_narrow_query(const el_cache *cache, const int32_t *x, int32_t up,
    int32_t scale, int32_t drop, int16_t *query)
{
    el_narrow(x, el_dim(cache), up - 15, query, scale, -drop);
    for (uint32_t i = el_dim(cache); i % EL_LANE; i++) {
        query[i] = 0;
    }
}

/* Adds, or starts, the dots of four slots in the even registers from r4, with the query in q0. */
#define EL_FOUR_KEYS(load, multiply)                                                               \
    ".irp dot, r4,r6,r8,r12\n" load multiply " \\dot, q0, q1\n .endr\n"

/* Scales and stores them. A vector shift goes right by the negative of a byte. Adding r5, which is
 * (255 - shift) << 8, saturates the exponents at the shift. Taking off r7 then leaves them less the
 * shift, and that saturates to a byte. It rounds, as GNU as 2.40 has no VQSHRNB that does not. */
#define EL_SCALE_FOUR                                                                              \
    EL_GATHER("q2", "r4", "r6", "r8", "r12")                                                       \
    "vldrh.u32 q1, [r2], #8\n vmovlb.u8 q3, q1\n vmul.i32 q2, q2, q3\n"                            \
    "vqadd.u16 q1, q1, r5\n vhsub.u16 q1, q1, r7\n vqrshrnb.s16 q1, q1, #7\n"                      \
    "vshl.s32 q2, q2, q1\n vstrw.32 q2, [r3], #16\n"

#define EL_SCORE_ROUTINE(name, code)                                                               \
    EL_ROUTINE(void, name, (const void *keys, const int16_t *query, const uint16_t *scales,        \
                   int32_t *scores, int32_t lift, uint32_t fours, uint32_t later_lanes), code)

/* Keys of one lane leave the query in its register. */
#define EL_ONE_LANE(load)                                                                          \
    "   push {r4-r8, lr}\n ldrd r5, lr, [sp, #24]\n movw r7, #0xFF80\n"                            \
    "   vldrh.u16 q0, [r1]\n"                                                                      \
    "1:" EL_FOUR_KEYS(load, "vmladav.s16") EL_SCALE_FOUR                                           \
    "   le lr, 1b\n"                                                                               \
    "   pop {r4-r8, pc}\n"

/* r9: the fours left, r10: the next four slots' first lane, r11: the query's next lane */
#define EL_MORE_LANES(load, slot_bytes)                                                            \
    "   push {r4-r11, lr}\n ldrd r5, r9, [sp, #36]\n movw r7, #0xFF80\n"                           \
    "1: mov r11, r1\n vldrh.u16 q0, [r11], #16\n" EL_FOUR_KEYS(load, "vmladav.s16")                \
    "   mov r10, r0\n ldr lr, [sp, #44]\n"                                                         \
    "2: add r0, #28 * " slot_bytes "\n"                                                            \
    "   vldrh.u16 q0, [r11], #16\n" EL_FOUR_KEYS(load, "vmladava.s16")                             \
    "   le lr, 2b\n"                                                                               \
    EL_SCALE_FOUR                                                                                  \
    "   mov r0, r10\n subs r9, #1\n bne 1b\n"                                                      \
    "   pop {r4-r11, pc}\n"

EL_SCORE_ROUTINE(el_score_short_int8, EL_ONE_LANE("vldrb.s16 q1, [r0], #8\n"))
EL_SCORE_ROUTINE(el_score_short_int16, EL_ONE_LANE("vldrh.u16 q1, [r0], #16\n"))
EL_SCORE_ROUTINE(el_score_int8, EL_MORE_LANES("vldrb.s16 q1, [r0], #8\n", "8"))
EL_SCORE_ROUTINE(el_score_int16, EL_MORE_LANES("vldrh.u16 q1, [r0], #16\n", "16"))

static inline void el_score_keys(const el_cache *cache, const uint8_t *block, uint32_t first,
    uint32_t end, const int16_t *query, int32_t shift, int32_t *scores)
{
    const int wide = el_is_int16(cache);
    const uint32_t slot = first & ~3u, slot_bytes = wide ? 2u * EL_LANE : EL_LANE;
    const uint32_t later_lanes = (el_dim(cache) - 1u) / EL_LANE;
    const int32_t excess = el_excess_shift(&shift);
    (later_lanes ? (wide ? el_score_int16 : el_score_int8)
                 : (wide ? el_score_short_int16 : el_score_short_int8))(
        block + EL_BLOCK_SCALES + slot * slot_bytes, query, el_block_scales(block) + slot,
        scores + slot, (255 - shift) << 8, (end - slot + 3u) / 4u, later_lanes);
    if (excess) {
        el_shift(scores + first, end - first, 0, excess, scores + first);
    }
}

#endif
