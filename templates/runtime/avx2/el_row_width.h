/* SPDX-License-Identifier: MIT */
/* The width of el_rows.h, and what its 16 registers allow. */
#ifndef EL_ROW_WIDTH_H
#define EL_ROW_WIDTH_H

#define EL_ROW_LANES 8u
#define EL_ROW_REGISTER "x"
#define EL_NIBBLE_BATCH(bits) ((bits) == 4u ? 6u : 5u)

#endif
