/* SPDX-License-Identifier: MIT */
/* The width of el_rows.h, and what its 32 registers allow. The other loops stay with AVX2. */
#ifndef EL_ROW_WIDTH_H
#define EL_ROW_WIDTH_H

#define EL_ROW_LANES 16u
#define EL_ROW_REGISTER "v"
#define EL_NIBBLE_BATCH(bits) 8u

#endif
