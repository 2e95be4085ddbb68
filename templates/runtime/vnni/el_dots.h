/* SPDX-License-Identifier: MIT */
/* Dot products with VNNI, which multiplies and adds to a row's whole lane in one instruction. */
#ifndef EL_DOTS_H
#define EL_DOTS_H

#include "el_rows.h"

EL_ROWS_ACCUMULATE(el_rows_mac8, vpdpbusd) /* unsigned bytes times signed ones */
EL_ROWS_ACCUMULATE(el_rows_mac16, vpdpwssd)

/* What a lane starts from, to cancel the `offset` that every weight is stored with. */
EL_INLINE int32_t el_bias_of(el_ints values, int32_t offset)
{
    const el_ints pairs = el_vpmaddubsw(el_vall(0x01010101), values);
    return -offset * el_vtotal(el_vpmaddwd(pairs, el_vall(0x10001)));
}

EL_INLINE int32_t el_multiplier_lane(int32_t multiplier)
{
    return multiplier;
}

#define el_sub_scale_lanes el_rows_of_bytes

/* The multiplier's high half is 0. An int4 dot product fits the low half, but no int5 one. */
EL_INLINE el_rows el_add_scaled(el_rows sums, el_rows dots, el_rows sub_scales, el_rows multiplier,
    uint32_t bits)
{
    return bits == 4u ? el_rows_mac16(sums, dots, el_rows_mul16(sub_scales, multiplier))
                      : sums + dots * el_rows_dot16(sub_scales, multiplier);
}

#endif
