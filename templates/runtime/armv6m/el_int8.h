/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h. el_row_pairs.h has the layout.
 *
 * A signed byte is loaded only through a sum of registers, so each row has a pointer, and one
 * index, which counts up to zero, serves the rows and the values.
 */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_row_pairs.h"
#include "el_thumb1.h"

/* r4-r7: the rows' ends, r3: x_end, r2: the index, r8-r11: the sums, r12: out, lr: the first
 * index */
EL_ROUTINE(void, el_int8_tiles, (const void *tiles, const void *x, int32_t *out, const void *x_end,
               const int32_t *out_end),
    EL_SAVE_ALL
    "   mov r12, r2\n subs r1, r3\n mov lr, r1\n"
    "1: mov r2, lr\n"
    "   subs r4, r0, r2\n adds r5, r4, #1\n adds r6, r4, #2\n adds r7, r4, #3\n"
    "   movs r0, #0\n .irp sum, r8,r9,r10,r11\n mov \\sum, r0\n .endr\n"
    "2: .rept 8\n"
    "   ldr r1, [r3, r2]\n"
    "   ldrsb r0, [r4, r2]\n muls r0, r1\n add r8, r0\n"
    "   ldrsb r0, [r5, r2]\n muls r0, r1\n add r9, r0\n"
    "   ldrsb r0, [r6, r2]\n muls r0, r1\n add r10, r0\n"
    "   ldrsb r0, [r7, r2]\n muls r0, r1\n add r11, r0\n"
    "   adds r2, #4\n"
    "   .endr\n"
    "   bne 2b\n"
    "   movs r0, r4\n mov r7, r12\n"
    "   .irp sum, r8,r9,r10,r11\n"
    "   mov r4, \\sum\n ldrsh r5, [r0, r2]\n adds r0, #2\n" EL_MUL_Q16("r4", "r5", "r1")
    "   stm r7!, {r4}\n"
    "   .endr\n"
    "   mov r12, r7\n"
    "   ldr r1, [sp, #36]\n"
    "   cmp r7, r1\n"
    "   beq 3f\n"
    "   b 1b\n"
    "3:" EL_RESTORE_ALL)

EL_HOT static void el_multiply_int8(const el_matmul *p)
{
    static const el_tiling tiling = {el_int8_tiles, 4, 4 * 32, EL_PRODUCTS_PREPARED};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int8 = {
    el_prepare_products, el_multiply_int8, 4, EL_PRODUCTS_PREPARED};

#endif
