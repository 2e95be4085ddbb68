/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h. The one prepared word is the multiplier. */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_tiles.h"

EL_PREPARE_ROUTINE(el_prepare_int8, "")

EL_TILES_ROUTINE(el_int8_tiles, 36,
    ".if \\totals == 4\n ldr r9, [r1], #4\n .endif\n"
    ".irp dot, r2,r4,r6,r8\n"
    "vldrb.8 q2, [r0], #16\n vmladav.s8 \\dot, q2, q0\n"
    "vldrb.8 q3, [r0], #16\n vmladava.s8 \\dot, q3, q1\n"
    ".endr\n"
    EL_GATHER("q6", "r2", "r4", "r6", "r8"), 1, "")

static void el_multiply_int8(const el_matmul *p)
{
    static const el_tiling tiling = {el_int8_tiles, 8, 8 * 32, 36};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int8 = {el_prepare_int8, el_multiply_int8, 8, 36};

#endif
