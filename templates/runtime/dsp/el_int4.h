/* SPDX-License-Identifier: MIT */
/* The int4 matrix kernel of el_matrix.h, with SMLAD and no unpacking.
 *
 * A group's dot product fits 16 bits, so it is taken modulo 2^16. There, w >> 4i is nibble i of a
 * word plus multiples of the later ones, and the coefficients c[i] = x[i] - 16 x[i-1] cancel those.
 * SMLAD takes nibbles i and i + 4 at once, so eight weights cost four of it and three shifts.
 *
 * A tile has four rows, with a word of each in turn. A word has columns 0 1 4 5 2 3 6 7 of eight.
 * A prepared group is four words of coefficients for each eight columns. After the first four is a
 * word with the multiplier in its high half, and in its low half what takes off the weights' + 8.
 */
#ifndef EL_INT4_H
#define EL_INT4_H

#include "el_dsp.h"
#include "el_panels.h"

/* out = x - 16 * before, in each half */
#define EL_CANCEL(out, x, before)                                                                  \
    "and " out ", r11, " before ", lsl #4\n ssub16 " out ", " x ", " out "\n"

#define EL_PREPARE_EIGHT                                                                           \
    "ldm r0!, {r5, r7}\n"                                                                          \
    "sxtb16 r4, r5\n sxtb16 r5, r5, ror #8\n sxtb16 r6, r7\n sxtb16 r7, r7, ror #8\n"              \
    "sadd16 r8, r4, r5\n sadd16 r9, r6, r7\n sadd16 r8, r8, r9\n smlad r12, r8, lr, r12\n"         \
    EL_CANCEL("r10", "r7", "r6") EL_CANCEL("r9", "r6", "r5") EL_CANCEL("r8", "r5", "r4")           \
    "sub r7, r4, r7, lsl #20\n"

EL_ROUTINE(void, el_prepare_int4, (const int8_t *values, const int32_t *multipliers,
               uint32_t groups, void *prepared),
    "   push {r4-r11, lr}\n"
    "   mvn r11, #0x000F000F\n"
    "   mvn lr, #0x00070007\n" /* -8 in each half */
    "1: mov r12, #0\n"
    EL_PREPARE_EIGHT "stm r3!, {r7-r10, r12}\n"
    "   .rept 3\n" EL_PREPARE_EIGHT "stm r3!, {r7-r10}\n .endr\n"
    "   ldr r4, [r1], #4\n"
    "   pkhbt r4, r12, r4, lsl #16\n"
    "   str r4, [r3, #-52]\n"
    "   subs r2, #1\n"
    "   bne 1b\n"
    "   pop {r4-r11, pc}\n")

/* r2-r5: a word of each row, r6-r9: coefficients, r10-r12 and lr: the rows' dot products */
#define EL_INT4_DOTS(c, a, b, d, e)                                                                \
    "smlad r10, r2, " c ", " a "\n smlad r11, r3, " c ", " b "\n"                                  \
    "smlad r12, r4, " c ", " d "\n smlad lr, r5, " c ", " e "\n"
#define EL_INT4_LATER_NIBBLES                                                                      \
    ".irp c, r7,r8,r9\n"                                                                           \
    "lsrs r2, #4\n lsrs r3, #4\n lsrs r4, #4\n lsrs r5, #4\n"                                      \
    EL_INT4_DOTS("\\c", "r10", "r11", "r12", "lr")                                                 \
    ".endr\n"

#define EL_INT4_STEP                                                                               \
    "ldm r0!, {r2-r5}\n ldm r1!, {r6-r9}\n"                                                        \
    EL_INT4_DOTS("r6", "r10", "r11", "r12", "lr") EL_INT4_LATER_NIBBLES
#define EL_INT4_FIRST_STEP                                                                         \
    "ldm r1!, {r6-r9, lr}\n stm sp, {r2-r5, lr}\n ldm r0!, {r2-r5}\n"                              \
    EL_INT4_DOTS("r6", "lr", "lr", "lr", "lr") EL_INT4_LATER_NIBBLES

/* The stack has four totals, the group's word and x_end; then x, four zeros, out and out_end, which
 * start a tile. A loop for rows whose last group is half padding goes round once more, for two
 * steps. x_end is then where that group starts. */
#define EL_INT4_ROUTINE(name, more, half_group)                                                    \
    EL_ROUTINE(void, name, (const void *tiles, const void *x, int32_t *out, const void *x_end,     \
                   const int32_t *out_end),                                                        \
        "   push {r4-r11, lr}\n"                                                                   \
        "   mov r6, r2\n ldr r7, [sp, #36]\n mov r8, r3\n"                                         \
        "   movs r2, #0\n movs r3, #0\n movs r4, #0\n movs r5, #0\n"                               \
        "   push {r1-r7}\n"                                                                        \
        "   push {r2-r6, r8}\n"                                                                    \
        "   .balign 4\n"                                                                           \
        "1:" EL_INT4_FIRST_STEP ".rept 3\n" EL_INT4_STEP ".endr\n"                                 \
        "2: ldm sp, {r2-r7}\n"                                                                     \
        "   cmp r1, r7\n"                                                                          \
        "   ldr r7, [r0], #4\n" /* the sub-scales */                                               \
        "   sxtb16 r9, r7\n"                                                                       \
        "   sxtb16 r7, r7, ror #8\n"                                                               \
        "   smulbt r8, r9, r6\n smlabb r2, r10, r8, r2\n"                                          \
        "   smulbt r8, r7, r6\n smlabb r3, r11, r8, r3\n"                                          \
        "   smultt r8, r9, r6\n smlabb r4, r12, r8, r4\n"                                          \
        "   smultt r8, r7, r6\n smlabb r5, lr, r8, r5\n"                                           \
        "   blo 1b\n" more                                                                         \
        "   ldm r0!, {r6, r7}\n" /* the rows' scales */                                            \
        "   smulwb r10, r2, r6\n smulwt r11, r3, r6\n smulwb r12, r4, r7\n smulwt lr, r5, r7\n"    \
        "   add r1, sp, #24\n"                                                                     \
        "   ldm r1, {r1-r7}\n"                                                                     \
        "   stm r6!, {r10-r12, lr}\n"                                                              \
        "   str r6, [sp, #44]\n"                                                                   \
        "   cmp r6, r7\n"                                                                          \
        "   bne 1b\n"                                                                              \
        "   add sp, #52\n"                                                                         \
        "   pop {r4-r11, pc}\n" half_group)

EL_INT4_ROUTINE(el_int4_tiles, "", "")
EL_INT4_ROUTINE(el_int4_short_tiles, "beq 3f\n",
    "3:" EL_INT4_FIRST_STEP EL_INT4_STEP "adds r0, #32\n b 2b\n")

static void el_multiply_short(const void *tiles, const void *x, int32_t *out, const void *x_end,
    const int32_t *out_end)
{
    el_int4_short_tiles(tiles, x, out, (const uint8_t *)x_end - 68, out_end);
}

static void el_multiply_int4(const el_matmul *p)
{
    static const el_tiling tiling = {el_int4_tiles, 4, 4 * 17, 68};
    static const el_tiling short_tiling = {el_multiply_short, 4, 4 * 17, 68};
    if (EL_USES(HALF_GROUP) && p->half_group) {
        el_multiply_tiles(p, &short_tiling);
    } else {
        el_multiply_tiles(p, &tiling);
    }
}

static const el_matrix_kernel el_int4 = {el_prepare_int4, el_multiply_int4, 4, 68};

#endif
