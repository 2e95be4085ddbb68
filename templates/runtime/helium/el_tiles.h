/* SPDX-License-Identifier: MIT */
/* What the two matrix kernels share. A tile has eight rows, and a group has one after another.
 * A prepared group is its 32 values and then a few words.
 */
#ifndef EL_TILES_H
#define EL_TILES_H

#define EL_PANEL_IN_PLACE /* these cores have a cache, and a copy would cost a tenth of the work */

#include "el_helium.h"
#include "el_panels.h"

/* `rows` leaves four rows of a group, but for its multiplier r9, in q6. */
#define EL_TILE_GROUP(rows, multiply)                                                              \
    "vldrb.8 q0, [r1], #16\n vldrb.8 q1, [r1], #16\n"                                              \
    ".irp totals, 4,5\n" rows multiply " q\\totals, q6, r9\n .endr\n"

/* q0, q1: the values, q4, q5: the rows' totals, r3: the groups of the loop, r10: x, r11: out,
 * r12: out_end. `apart` counts the groups outside the loop: the first, and the `last` if any. */
#define EL_TILES_ROUTINE(name, prepared_bytes, rows, apart, last)                                  \
    EL_ROUTINE(void, name, (const void *tiles, const void *x, int32_t *out, const void *x_end,     \
                   const int32_t *out_end),                                                        \
        "   ldr r12, [sp]\n"                                                                       \
        "   push {r4-r11, lr}\n"                                                                   \
        "   vpush {d8-d15}\n"                                                                      \
        "   subs r3, r1\n movs r4, #" #prepared_bytes "\n udiv r3, r3, r4\n"                       \
        "subs r3, #" #apart "\n"                                                                   \
        "   mov r10, r1\n mov r11, r2\n vmov.i8 q7, #15\n"                                         \
        "1:" EL_TILE_GROUP(rows, "vmul.i32")                                                       \
        "   wls lr, r3, 3f\n"                                                                      \
        "2:" EL_TILE_GROUP(rows, "vmla.s32")                                                       \
        "   le lr, 2b\n"                                                                           \
        "3:" last                                                                                  \
        "   .irp totals, q4,q5\n"                                                                  \
        "   vldrh.s32 q2, [r0], #8\n vshl.i32 q2, q2, #15\n vqdmulh.s32 q2, q2, \\totals\n"        \
        "   vstrw.32 q2, [r11], #16\n"                                                             \
        "   .endr\n"                                                                               \
        "   mov r1, r10\n"                                                                         \
        "   cmp r11, r12\n"                                                                        \
        "   bne 1b\n"                                                                              \
        "   vpop {d8-d15}\n"                                                                       \
        "   pop {r4-r11, pc}\n")

/* `rest` stores the words, from the values in q0 and q1 and the multiplier in r12. */
#define EL_PREPARE_ROUTINE(name, rest)                                                             \
    EL_ROUTINE(void, name, (const int8_t *values, const int32_t *multipliers, uint32_t groups,     \
                   void *prepared),                                                                \
        "   push {lr}\n"                                                                           \
        "   dls lr, r2\n"                                                                          \
        "1: .irp q, q0,q1\n vldrb.8 \\q, [r0], #16\n vstrb.8 \\q, [r3], #16\n .endr\n"             \
        "   ldr r12, [r1], #4\n" rest                                                              \
        "   str r12, [r3], #4\n"                                                                   \
        "   le lr, 1b\n"                                                                           \
        "   pop {pc}\n")

#endif
