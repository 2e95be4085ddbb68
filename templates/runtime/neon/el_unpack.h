/* SPDX-License-Identifier: MIT */
/* From 16 bytes of nibbles to 32 weights.
 *
 * int4 weights stay unsigned, as they are stored, so a dot product needs a bias. int5 weights come
 * out signed: one whose fifth bit is clear is negative, and has ones above its nibble.
 */
#ifndef EL_UNPACK_H
#define EL_UNPACK_H

#include "el_tile.h"

/* `negative` has the inverted fifth bits that serve this vector of each quarter. */
EL_INLINE int8x16_t el_unpack(uint8x16_t packed, uint8x16_t negative, uint32_t quarter,
    uint32_t is_high, uint32_t bits)
{
    if (bits == 4u) {
        return (int8x16_t)(is_high ? packed >> 4 : packed & 15);
    }
    uint8x16_t weights; /* shifting spares the registers that eight constants would take */
    __asm__("cmtst %0.16b, %1.16b, %2.16b"
        : "=w"(weights) : "w"(negative >> (uint8_t)quarter), "w"(vdupq_n_u8(is_high ? 16 : 1)));
    if (is_high) {
        return (int8x16_t)vsriq_n_u8(weights, packed, 4);
    }
    __asm__("bit %0.16b, %1.16b, %2.16b" : "+w"(weights) : "w"(packed), "w"(vdupq_n_u8(15)));
    return (int8x16_t)weights;
}

EL_INLINE uint8x16_t el_negatives(const uint8_t *fifths, uint32_t bits)
{
    return bits == 4u ? vdupq_n_u8(0) : ~vld1q_u8(fifths);
}

EL_INLINE int32_t el_bias_of(int8x16_t low, int8x16_t high, uint32_t bits)
{
    return bits == 4u ? -8 * vaddlvq_s16(vpadalq_s8(vpaddlq_s8(low), high)) : 0;
}

#endif
