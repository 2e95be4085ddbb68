/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, with two rows in each MLA. el_row_pairs.h explains. */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_row_pairs.h"
#include "el_thumb2.h"

EL_ROUTINE(void, el_prepare_int4, (const int8_t *values, const int32_t *multipliers,
               uint32_t groups, void *prepared),
    "   push {r4-r10, lr}\n"
    "1: mov r12, #0\n"
    "   add lr, r0, #32\n"
    "   adds r3, #4\n"
    "2: .rept 2\n"
    "   .irp x, r8,r9,r10,r4\n ldrsb \\x, [r0], #1\n sub r12, r12, \\x, lsl #3\n .endr\n"
    "   sub r9, r9, r8, lsl #4\n sub r7, r4, r10, lsl #4\n"
    "   sub r4, r8, r10, lsl #8\n sub r5, r10, r8, lsl #8\n"
    "   sub r6, r7, r9, lsl #8\n sub r7, r9, r7, lsl #8\n"
    "   .irp c, r4,r5,r6,r7\n add \\c, \\c, \\c, lsl #16\n .endr\n"
    "   stm r3!, {r4-r7}\n"
    "   .endr\n"
    "   cmp r0, lr\n"
    "   bne 2b\n"
    "   add r4, r12, r12, lsl #16\n str r4, [r3, #-132]\n" /* -8 * 65537 times the values' sum */
    "   ldr r4, [r1], #4\n str r4, [r3], #4\n"
    "   subs r2, #1\n"
    "   bne 1b\n"
    "   pop {r4-r10, pc}\n")

/* r2-r5: a word of each pair of rows, r6-r9: their sums, r10-r12: coefficients, lr: the mask.
 * There is room for three coefficients, so .Lel_next counts which of them comes next. */
#define EL_TIMES_NEXT                                                                              \
    ".if .Lel_next == 10\n ldm r1!, {r10-r12}\n .endif\n"                                          \
    ".irp c, 10,11,12\n .if \\c == .Lel_next\n"                                                    \
    "mla r6, r2, r\\c, r6\n mla r7, r3, r\\c, r7\n mla r8, r4, r\\c, r8\n mla r9, r5, r\\c, r9\n"  \
    ".endif\n .endr\n"                                                                             \
    ".set .Lel_next, (.Lel_next - 9) % 3 + 10\n"
#define EL_SWAP_BYTES ".irp w, r2,r3,r4,r5\n rev16 \\w, \\w\n .endr\n"
#define EL_LATER_NIBBLES                                                                           \
    EL_SWAP_BYTES EL_TIMES_NEXT                                                                    \
    ".irp w, r2,r3,r4,r5\n and \\w, lr, \\w, lsr #4\n .endr\n" EL_TIMES_NEXT                       \
    EL_SWAP_BYTES EL_TIMES_NEXT

/* r10 is the multiplier. */
#define EL_ADD_ROW(total, dot)                                                                     \
    "ldrsb r12, [r0], #1\n mul r12, r10\n mla " total ", " dot ", r12, " total "\n"
#define EL_ADD_PAIR(low, high, sums)                                                               \
    "sxth r11, " sums "\n sub " sums ", r11\n asr " sums ", #16\n"                                 \
    EL_ADD_ROW(low, "r11") EL_ADD_ROW(high, sums)
#define EL_SCALE_ROWS(low, high, scales)                                                           \
    "lsl r1, " scales ", #16\n smull r1, " low ", " low ", r1\n"                                   \
    "bfc " scales ", #0, #16\n smull r1, " high ", " high ", " scales "\n"

/* The stack has eight totals and x_end; then x, out and out_end. */
EL_ROUTINE(void, el_int4_tiles, (const void *tiles, const void *x, int32_t *out, const void *x_end,
               const int32_t *out_end),
    "   push {r4-r11, lr}\n"
    "   ldr r4, [sp, #36]\n"
    "   push {r1, r2, r4}\n"
    "   push {r3}\n"
    "   mov lr, #0x0F0F0F0F\n"
    "1: movs r2, #0\n movs r3, #0\n movs r4, #0\n movs r5, #0\n"
    "   push {r2-r5}\n push {r2-r5}\n"
    "2: ldm r0!, {r2-r5}\n"
    "   ldm r1!, {r10-r12}\n"
    "   mla r6, r2, r11, r10\n mla r7, r3, r11, r10\n mla r8, r4, r11, r10\n mla r9, r5, r11, r10\n"
    "   .set .Lel_next, 12\n"
    EL_LATER_NIBBLES
    "   .rept 7\n ldm r0!, {r2-r5}\n" EL_TIMES_NEXT EL_LATER_NIBBLES ".endr\n"
    "   ldr r10, [r1], #4\n"
    "   ldm sp, {r2-r5}\n"
    EL_ADD_PAIR("r2", "r3", "r6") EL_ADD_PAIR("r4", "r5", "r7")
    "   stm sp, {r2-r5}\n"
    "   add r7, sp, #16\n"
    "   ldm r7, {r2-r6}\n"
    EL_ADD_PAIR("r2", "r3", "r8") EL_ADD_PAIR("r4", "r5", "r9")
    "   stm r7!, {r2-r5}\n"
    "   cmp r1, r6\n"
    "   bne 2b\n"
    "   pop {r2-r9}\n"
    "   ldm r0!, {r10, r11}\n" /* the rows' scales */
    EL_SCALE_ROWS("r2", "r3", "r10") EL_SCALE_ROWS("r4", "r5", "r11")
    "   ldm r0!, {r10, r11}\n"
    EL_SCALE_ROWS("r6", "r7", "r10") EL_SCALE_ROWS("r8", "r9", "r11")
    "   ldr r1, [sp, #4]\n ldrd r10, r11, [sp, #8]\n"
    "   stm r10!, {r2-r9}\n"
    "   str r10, [sp, #8]\n"
    "   cmp r10, r11\n"
    "   bne 1b\n"
    "   add sp, #16\n"
    "   pop {r4-r11, pc}\n")

EL_HOT static void el_multiply_int4(const el_matmul *p)
{
    static const el_tiling tiling = {el_int4_tiles, 8, 8 * 17, EL_PAIRS_PREPARED};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int4 = {el_prepare_int4, el_multiply_int4, 8, EL_PAIRS_PREPARED};

#endif
