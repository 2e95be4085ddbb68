/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h, with MLA. el_row_pairs.h has the layout. */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_row_pairs.h"
#include "el_thumb2.h"

/* r4-r7: the rows' sums, r8-r11: values. The stack has x and out_end. */
EL_ROUTINE(void, el_int8_tiles, (const void *tiles, const void *x, int32_t *out, const void *x_end,
               const int32_t *out_end),
    "   push {r4-r11, lr}\n"
    "   ldr r4, [sp, #36]\n"
    "   push {r1, r4}\n"
    "1: movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
    "2: .rept 2\n"
    "   ldm r1!, {r8-r11}\n"
    "   .irp x, r8,r9,r10,r11\n"
    "   ldrsb r12, [r0], #1\n ldrsb lr, [r0], #1\n mla r4, r12, \\x, r4\n mla r5, lr, \\x, r5\n"
    "   ldrsb r12, [r0], #1\n ldrsb lr, [r0], #1\n mla r6, r12, \\x, r6\n mla r7, lr, \\x, r7\n"
    "   .endr\n"
    "   .endr\n"
    "   cmp r1, r3\n"
    "   bne 2b\n"
    "   .irp sum, r4,r5,r6,r7\n ldrsh r8, [r0], #2\n" EL_MUL_Q16("\\sum", "\\sum", "r8") ".endr\n"
    "   stm r2!, {r4-r7}\n"
    "   ldm sp, {r1, r4}\n"
    "   cmp r2, r4\n"
    "   bne 1b\n"
    "   pop {r2-r11, pc}\n")

EL_HOT static void el_multiply_int8(const el_matmul *p)
{
    static const el_tiling tiling = {el_int8_tiles, 4, 4 * 32, EL_PRODUCTS_PREPARED};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int8 = {
    el_prepare_products, el_multiply_int8, 4, EL_PRODUCTS_PREPARED};

#endif
