/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h: a load, an AND, a shift and two VMLADAV for 32 weights.
 *
 * Byte i of a row's group holds columns i and i + 16. The prepared words are four times what takes
 * off the weights' + 8, and the multiplier, so that one load starts four rows.
 */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_tiles.h"

EL_PREPARE_ROUTINE(el_prepare_int4,
    "vaddv.s8 r2, q0\n vaddva.s8 r2, q1\n sub r2, r2, r2, lsl #1\n lsls r2, #3\n"
    "vdup.32 q0, r2\n vstrw.32 q0, [r3], #16\n")

/* The sub-scales follow all eight rows, so the first four reach ahead for theirs, and the last
 * row steps over those. */
#define EL_INT4_ROWS(high_nibbles)                                                                 \
    ".if \\totals == 4\n ldm r1, {r2, r4, r6, r8, r9}\n .else\n ldm r1!, {r2, r4, r6, r8, r9}\n"   \
    ".endif\n"                                                                                     \
    ".irp dot, r2,r4,r6,r8\n"                                                                      \
    ".ifc \\totals\\dot, 5r8\n vldrb.8 q2, [r0], #20\n .else\n vldrb.8 q2, [r0], #16\n .endif\n"   \
    "vand q3, q2, q7\n vmladava.s8 \\dot, q3, q0\n" high_nibbles                                   \
    ".endr\n"                                                                                      \
    ".if \\totals == 4\n vldrb.s32 q2, [r0, #64]\n .else\n vldrb.s32 q2, [r0], #4\n .endif\n"      \
    EL_GATHER("q6", "r2", "r4", "r6", "r8") "vmul.i32 q6, q6, q2\n"
#define EL_WHOLE_ROWS EL_INT4_ROWS("vshr.u8 q2, q2, #4\n vmladava.s8 \\dot, q2, q1\n")

EL_TILES_ROUTINE(el_int4_tiles, 52, EL_WHOLE_ROWS, 1, "")
EL_TILES_ROUTINE(el_int4_short_tiles, 52, EL_WHOLE_ROWS, 2,
    EL_TILE_GROUP(EL_INT4_ROWS(""), "vmla.s32"))

static void el_multiply_int4(const el_matmul *p)
{
    static const el_tiling tiling = {el_int4_tiles, 8, 8 * 17, 52};
    static const el_tiling short_tiling = {el_int4_short_tiles, 8, 8 * 17, 52};
    if (EL_USES(HALF_GROUP) && p->half_group && p->groups > 1u) {
        el_multiply_tiles(p, &short_tiling);
    } else {
        el_multiply_tiles(p, &tiling);
    }
}

static const el_matrix_kernel el_int4 = {el_prepare_int4, el_multiply_int4, 8, 52};

#endif
