/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, with two rows in each multiply. el_row_pairs.h
 * explains. */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_row_pairs.h"
#include "el_thumb1.h"

/* r1: 65537, r8: the sum of a group's values, r9: the multipliers, r10: groups left */
EL_ROUTINE(void, el_prepare_int4, (const int8_t *values, const int32_t *multipliers,
               uint32_t groups, void *prepared),
    EL_SAVE_ALL
    "   mov r9, r1\n"
    "   movs r1, #1\n lsls r1, #16\n adds r1, #1\n"
    "1: mov r10, r2\n"
    "   movs r2, #0\n mov r8, r2\n"
    "   movs r2, #32\n adds r2, r0\n mov r12, r2\n"
    "   mov r11, r3\n adds r3, #4\n"
    "2: .rept 2\n"
    "   ldm r0!, {r6}\n"
    "   sxtb r4, r6\n rev16 r7, r6\n sxtb r7, r7\n asrs r5, r6, #16\n sxtb r5, r5\n asrs r6, #24\n"
    "   .irp x, r4,r5,r6,r7\n add r8, \\x\n .endr\n"
    "   lsls r2, r4, #4\n subs r7, r2\n lsls r2, r5, #4\n subs r6, r2\n"
    "   lsls r2, r5, #8\n subs r2, r4, r2\n lsls r4, #8\n subs r5, r4\n muls r2, r1\n muls r5, r1\n"
    "   lsls r4, r7, #8\n subs r4, r6, r4\n lsls r6, #8\n subs r7, r6\n muls r4, r1\n muls r7, r1\n"
    "   stm r3!, {r2, r5}\n stm r3!, {r4, r7}\n"
    "   .endr\n"
    "   cmp r0, r12\n"
    "   bne 2b\n"
    "   mov r2, r8\n muls r2, r1\n lsls r2, #3\n negs r2, r2\n mov r4, r11\n str r2, [r4]\n"
    "   mov r4, r9\n ldm r4!, {r2}\n mov r9, r4\n stm r3!, {r2}\n"
    "   mov r2, r10\n"
    "   subs r2, #1\n"
    "   bne 1b\n"
    EL_RESTORE_ALL)

/* r1: a word of a pair of rows, r3: the mask, r4-r7: coefficients, r8-r11: the pairs' sums */
#define EL_FOUR_COLUMNS                                                                            \
    "mov r12, r2\n"                                                                                \
    ".irp sums, r8,r9,r10,r11\n"                                                                   \
    "ldm r0!, {r1}\n"                                                                              \
    "rev16 r2, r1\n muls r2, r5\n add \\sums, r2\n"                                                \
    "lsrs r2, r1, #4\n muls r1, r4\n add \\sums, r1\n"                                             \
    "ands r2, r3\n rev16 r1, r2\n muls r1, r6\n add \\sums, r1\n"                                  \
    "muls r2, r7\n add \\sums, r2\n"                                                               \
    ".endr\n"                                                                                      \
    "mov r2, r12\n"

/* r7: the multiplier, r1: sub-scales. `sub_scale` puts the row's in r6. */
#define EL_ADD_ROW(total, dot, sub_scale)                                                          \
    sub_scale "muls r6, r7\n muls " dot ", r6\n"                                                   \
    "ldr r6, [sp, #" total "]\n adds r6, " dot "\n str r6, [sp, #" total "]\n"
#define EL_SPLIT(sums) "mov r5, " sums "\n sxth r4, r5\n subs r5, r4\n asrs r5, #16\n"
#define EL_ADD_FOUR_ROWS(totals, first, second)                                                    \
    "ldm r0!, {r1}\n" EL_SPLIT(first)                                                              \
    EL_ADD_ROW(totals, "r4", "sxtb r6, r1\n")                                                      \
    EL_ADD_ROW(totals " + 4", "r5", "rev16 r6, r1\n sxtb r6, r6\n") EL_SPLIT(second)               \
    EL_ADD_ROW(totals " + 8", "r4", "asrs r6, r1, #16\n sxtb r6, r6\n")                            \
    EL_ADD_ROW(totals " + 12", "r5", "asrs r6, r1, #24\n")

/* The stack has eight totals; then x, out and out_end. r2 is x between steps, and lr is x_end. */
EL_ROUTINE(void, el_int4_tiles, (const void *tiles, const void *x, int32_t *out, const void *x_end,
               const int32_t *out_end),
    EL_SAVE_ALL
    "   mov lr, r3\n"
    "   ldr r3, [sp, #36]\n"
    "   push {r1-r3}\n"
    "   movs r3, #15\n lsls r2, r3, #8\n adds r3, r2\n lsls r2, r3, #16\n adds r3, r2\n"
    "1: ldr r2, [sp]\n"
    "   movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
    "   push {r4-r7}\n push {r4-r7}\n"
    "2: ldm r2!, {r1, r4-r7}\n"
    "   .irp sums, r8,r9,r10,r11\n mov \\sums, r1\n .endr\n"
    EL_FOUR_COLUMNS
    "   .rept 7\n ldm r2!, {r4-r7}\n" EL_FOUR_COLUMNS ".endr\n"
    "   ldm r2!, {r7}\n"
    EL_ADD_FOUR_ROWS("0", "r8", "r9") EL_ADD_FOUR_ROWS("16", "r10", "r11")
    "   cmp r2, lr\n"
    "   beq 3f\n"
    "   b 2b\n"
    "3: ldr r2, [sp, #36]\n"
    "   .rept 4\n"
    "   pop {r4, r5}\n"
    "   ldm r0!, {r7}\n" /* two rows' scales */
    "   sxth r6, r7\n asrs r7, #16\n" EL_MUL_Q16("r4", "r6", "r1") EL_MUL_Q16("r5", "r7", "r1")
    "   stm r2!, {r4, r5}\n"
    "   .endr\n"
    "   str r2, [sp, #4]\n"
    "   ldr r1, [sp, #8]\n"
    "   cmp r2, r1\n"
    "   beq 4f\n"
    "   b 1b\n"
    "4: add sp, #12\n"
    EL_RESTORE_ALL)

EL_HOT static void el_multiply_int4(const el_matmul *p)
{
    static const el_tiling tiling = {el_int4_tiles, 8, 8 * 17, EL_PAIRS_PREPARED};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int4 = {el_prepare_int4, el_multiply_int4, 8, EL_PAIRS_PREPARED};

#endif
