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

/* r2-r5: a word of each row, r6-r9: coefficients, r10-r12 and lr: the rows' dot products.
 * `then` follows each multiply, with the word's register and its index. */
#define EL_INT4_DOTS(c, a, b, d, e, then)                                                          \
    "smlad r10, r2, " c ", " a "\n" then("r2", "0") "smlad r11, r3, " c ", " b "\n" then("r3", "1")\
    "smlad r12, r4, " c ", " d "\n" then("r4", "2") "smlad lr, r5, " c ", " e "\n" then("r5", "3")
#define EL_INT4_MORE(c, then) EL_INT4_DOTS(c, "r10", "r11", "r12", "lr", then)
#define EL_INT4_NIBBLES(last)                                                                      \
    EL_INT4_MORE("r7", EL_NEXT_NIBBLE) EL_INT4_MORE("r8", EL_NEXT_NIBBLE) EL_INT4_MORE("r9", last)

/* Each factor is made two instructions before its use, which is a multiply's latency. */
#define EL_INT4_ADD_GROUP                                                                          \
    "smulbt r8, r9, r6\n smultt r9, r9, r6\n smlabb r2, r10, r8, r2\n smlabb r4, r12, r9, r4\n"    \
    "smulbt r8, r7, r6\n smultt r9, r7, r6\n smlabb r3, r11, r8, r3\n smlabb r5, lr, r9, r5\n"

/* A step is eight columns. The last of a group leaves what EL_INT4_END_GROUP needs. That puts the
 * totals in r2-r5, the group's word in r6 and the sub-scales in r9 and r7, and compares x. */
#ifdef EL_DUAL_ISSUE
/* A Cortex-M7 runs one more instruction beside each multiply, if that sets no flags and moves one
 * word at most. So a step takes its 16 multiplies, and two cycles for its coefficients. */
#define EL_NEXT_NIBBLE(w, index) "lsr.w " w ", " w ", #4\n"
#define EL_NEXT_WORD(w, index) "ldr " w ", [r0], #4\n"
#define EL_NEXT_TOTAL(w, index) "ldr.w " w ", [sp, #4 * " index "]\n"
#define EL_INT4_FIRST_STEP                                                                         \
    "stm sp, {r2-r5}\n ldm r1!, {r6-r9, lr}\n ldm r0!, {r2-r5}\n"                                  \
    EL_INT4_DOTS("r6", "lr", "lr", "lr", "lr", EL_NEXT_NIBBLE) EL_INT4_NIBBLES(EL_NEXT_WORD)
#define EL_INT4_ANY_STEP(last)                                                                     \
    "ldm r1!, {r6-r9}\n" EL_INT4_MORE("r6", EL_NEXT_NIBBLE) EL_INT4_NIBBLES(last)
#define EL_INT4_STEP EL_INT4_ANY_STEP(EL_NEXT_WORD)
#define EL_INT4_LAST_STEP EL_INT4_ANY_STEP(EL_NEXT_TOTAL)
#define EL_INT4_SKIP_HALF "adds r0, #32\n adds r1, #32\n"
#define EL_INT4_END_GROUP                                                                          \
    "ldr r7, [r0], #4\n ldr r6, [r1, #-52]\n sxtb16 r9, r7\n ldr r8, [sp, #20]\n"                  \
    "sxtb16 r7, r7, ror #8\n cmp r1, r8\n"
#else
#define EL_NEXT_NIBBLE(w, index) "lsrs " w ", #4\n"
#define EL_NEXT_NOTHING(w, index) ""
#define EL_INT4_FIRST_STEP                                                                         \
    "ldm r1!, {r6-r9, lr}\n stm sp, {r2-r5, lr}\n ldm r0!, {r2-r5}\n"                              \
    EL_INT4_DOTS("r6", "lr", "lr", "lr", "lr", EL_NEXT_NIBBLE) EL_INT4_NIBBLES(EL_NEXT_NOTHING)
#define EL_INT4_STEP                                                                               \
    "ldm r0!, {r2-r5}\n ldm r1!, {r6-r9}\n"                                                        \
    EL_INT4_MORE("r6", EL_NEXT_NIBBLE) EL_INT4_NIBBLES(EL_NEXT_NOTHING)
#define EL_INT4_LAST_STEP EL_INT4_STEP
#define EL_INT4_SKIP_HALF "adds r0, #32\n"
#define EL_INT4_END_GROUP                                                                          \
    "ldm sp, {r2-r7}\n ldr r8, [r0], #4\n cmp r1, r7\n sxtb16 r9, r8\n sxtb16 r7, r8, ror #8\n"
#endif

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
        "1:" EL_INT4_FIRST_STEP ".rept 2\n" EL_INT4_STEP ".endr\n" EL_INT4_LAST_STEP               \
        "2:" EL_INT4_END_GROUP EL_INT4_ADD_GROUP                                                   \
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
    "3:" EL_INT4_FIRST_STEP EL_INT4_LAST_STEP EL_INT4_SKIP_HALF "b 2b\n")

#ifndef EL_DUAL_ISSUE
/* Rows of two groups are common in small models, and their scales are a large part of their cost.
 * So this has no loop over the groups: it sets the first one's dots aside, and scales both at the
 * end. The stack has those dots after their sub-scales, the two multipliers, x, out and out_end. */
EL_ROUTINE(void, el_int4_narrow_tiles, (const void *tiles, const void *x, int32_t *out,
               const void *x_end, const int32_t *out_end),
    "   push {r4-r11, lr}\n"
    "   ldr r3, [sp, #36]\n push {r1-r3}\n"
    "   ldrh r4, [r1, #18]\n ldrh r5, [r1, #68 + 18]\n push {r4, r5}\n"
    "   sub sp, #20\n"
    "   .balign 4\n"
    "1: ldm r1!, {r6-r9, lr}\n ldm r0!, {r2-r5}\n"
    EL_INT4_DOTS("r6", "lr", "lr", "lr", "lr", EL_NEXT_NIBBLE) EL_INT4_NIBBLES(EL_NEXT_NOTHING)
    "   .rept 3\n" EL_INT4_STEP ".endr\n"
    /* One load brings the sub-scales too, so this step has its words and coefficients elsewhere. */
    "   ldm r0!, {r2-r6}\n stm sp, {r2, r10-r12, lr}\n ldm r1!, {r2, r7-r9, lr}\n"
    "   smlad r10, r3, r2, lr\n smlad r11, r4, r2, lr\n smlad r12, r5, r2, lr\n"
    "   smlad lr, r6, r2, lr\n"
    "   .irp c, r7,r8,r9\n lsrs r3, #4\n lsrs r4, #4\n lsrs r5, #4\n lsrs r6, #4\n"
    "   smlad r10, r3, \\c, r10\n smlad r11, r4, \\c, r11\n smlad r12, r5, \\c, r12\n"
    "   smlad lr, r6, \\c, lr\n .endr\n"
    "   .rept 3\n" EL_INT4_STEP ".endr\n"
    "   ldm r0!, {r7-r9}\n sxtb16 r6, r7\n sxtb16 r7, r7, ror #8\n"
    "   smulbb r10, r10, r6\n smulbb r11, r11, r7\n smulbt r12, r12, r6\n smulbt lr, lr, r7\n"
    "   ldm sp, {r1-r7}\n"
    "   .irp total, r10,r11,r12,lr\n mul \\total, \\total, r7\n .endr\n"
    "   sxtb16 r7, r1\n sxtb16 r1, r1, ror #8\n"
    "   smulbb r2, r2, r7\n smulbb r3, r3, r1\n smulbt r4, r4, r7\n smulbt r5, r5, r1\n"
    "   mla r10, r2, r6, r10\n mla r11, r3, r6, r11\n mla r12, r4, r6, r12\n mla lr, r5, r6, lr\n"
    "   smulwb r2, r10, r8\n smulwt r3, r11, r8\n smulwb r4, r12, r9\n smulwt r5, lr, r9\n"
    "   add r1, sp, #28\n"
    "   ldm r1, {r1, r6, r7}\n"
    "   stm r6!, {r2-r5}\n"
    "   str r6, [sp, #32]\n"
    "   cmp r6, r7\n"
    "   bne 1b\n"
    "   add sp, #40\n"
    "   pop {r4-r11, pc}\n")
#endif

EL_HOT static void el_multiply_short(const void *tiles, const void *x, int32_t *out,
    const void *x_end, const int32_t *out_end)
{
    el_int4_short_tiles(tiles, x, out, (const uint8_t *)x_end - 68, out_end);
}

EL_HOT static void el_multiply_int4(const el_matmul *p)
{
    static const el_tiling tiling = {el_int4_tiles, 4, 4 * 17, 68};
    static const el_tiling short_tiling = {el_multiply_short, 4, 4 * 17, 68};
    if (EL_USES(HALF_GROUP) && p->half_group) {
        el_multiply_tiles(p, &short_tiling);
#ifndef EL_DUAL_ISSUE
    } else if (EL_USES(TWO_GROUPS) && (!EL_USES(WHOLE_GROUPS) || p->groups == 2u)) {
        static const el_tiling narrow_tiling = {el_int4_narrow_tiles, 4, 4 * 17, 68};
        el_multiply_tiles(p, &narrow_tiling);
#endif
    } else if (EL_USES(WHOLE_GROUPS)) {
        el_multiply_tiles(p, &tiling);
    }
}

static const el_matrix_kernel el_int4 = {el_prepare_int4, el_multiply_int4, 4, 68};

#endif
