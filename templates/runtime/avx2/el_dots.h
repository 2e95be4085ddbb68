/* SPDX-License-Identifier: MIT */
/* Dot products without VNNI. A row's lane keeps two 16-bit sums, of the first and the last two
 * columns of every four. Each is within 16 * 16 * 127, so one product scales and adds both. */
#ifndef EL_DOTS_H
#define EL_DOTS_H

#include "el_rows.h"

EL_ROWS_MULTIPLY_ADD(el_rows_mac8, vpmaddubsw, vpaddw) /* unsigned bytes times signed ones */
EL_ROWS_MULTIPLY_ADD(el_rows_mac16, vpmaddwd, vpaddd)

/* What a lane starts from, to cancel the `offset` that every weight is stored with. */
EL_INLINE int32_t el_bias_of(el_ints values, int32_t offset)
{
    el_ints sums = (el_ints)-(el_shorts)el_vpmaddubsw(el_vall(offset * 0x01010101), values);
    EL_X86_FOLD(sums, el_vpaddw);
    return sums[0];
}

EL_INLINE int32_t el_multiplier_lane(int32_t multiplier)
{
    return multiplier * 0x10001;
}

/* Each row's byte, in both halves of its lane. */
EL_INLINE el_rows el_sub_scale_lanes(const uint8_t *bytes)
{
    const el_rows lanes = el_rows_of_bytes(bytes);
    return (lanes & 0xFFFF) | (el_rows)((el_row_words)lanes << 16);
}

EL_INLINE el_rows el_add_scaled(el_rows sums, el_rows dots, el_rows sub_scales, el_rows multiplier,
    uint32_t bits)
{
    (void)bits;
    return sums + el_rows_dot16(dots, el_rows_mul16(sub_scales, multiplier));
}

#endif
