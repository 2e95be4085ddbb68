/* SPDX-License-Identifier: MIT */
/* The loops of el_block_softmax.h. */
#ifndef EL_EXP_SCORES_H
#define EL_EXP_SCORES_H

#include "el_lanes.h"
#include "el_thumb2.h"

#ifdef __ARM_FEATURE_DSP
#define EL_TOP_OF(x) "usub16 lr, r2, " x "\n sel r2, r2, " x "\n"
#define EL_PACK "pkhbt"
#else /* only the high half of r2 counts */
#define EL_TOP_OF(x)                                                                               \
    "cmp r2, " x "\n it lo\n movlo r2, " x "\n cmp r2, " x ", lsl #16\n it lo\n"                   \
    "lsllo r2, " x ", #16\n"
#define EL_PACK "orr"
#endif
#define EL_FACTORS_OF(x, unit_bits)                                                                \
    "sub r6, r3, " x ", lsr #24\n sub r7, r3, " x ", lsr #8\n"                                     \
    "and r12, lr, " x ", lsl #" #unit_bits "\n and " x ", lr, " x ", lsr #16 - " #unit_bits "\n"   \
    "lsr r12, r7\n lsrs " x ", r6\n" EL_PACK " " x ", r12, " x ", lsl #16\n"

/* The largest half of `count` words and of `ends`, over 256. */
EL_ROUTINE(int32_t, el_top_exponent, (const void *words, uint32_t count, uint32_t ends),
    "   push {r4-r6, lr}\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r3-r6}\n .irp x, r3,r4,r5,r6\n" EL_TOP_OF("\\x") ".endr\n",
        "ldr r3, [r0], #4\n" EL_TOP_OF("r3"))
    "   ror r3, r2, #16\n" EL_TOP_OF("r3")
    "   lsrs r0, r2, #24\n"
    "   pop {r4-r6, pc}\n")

/* In fours, up to `end`. A shift reads only the low byte of its amount. lr is 255 << unit_bits. */
#define EL_FACTORS_ROUTINE(unit_bits)                                                              \
    EL_ROUTINE(void, el_factors_##unit_bits, (const uint16_t *scales, uint16_t *factors,           \
                   const uint16_t *end, int32_t largest),                                          \
        "   push {r4-r7, lr}\n"                                                                    \
        "   mov lr, #255 << " #unit_bits "\n"                                                      \
        "1: ldm r0!, {r4, r5}\n" EL_FACTORS_OF("r4", unit_bits) EL_FACTORS_OF("r5", unit_bits)     \
        "   stm r1!, {r4, r5}\n"                                                                   \
        "   cmp r0, r2\n"                                                                          \
        "   blo 1b\n"                                                                              \
        "   pop {r4-r7, pc}\n")

EL_FACTORS_ROUTINE(10)
EL_FACTORS_ROUTINE(14)

/* Returns the largest exponent. */
static inline int32_t el_shift_factors(const uint16_t *scales, uint32_t first, uint32_t end,
    int32_t unit_bits, uint16_t *factors)
{
    const uint32_t word = (first + 1u) / 2u, slot = first & ~3u;
    const int32_t largest = el_top_exponent(scales + 2u * word, end / 2u - word,
        (uint32_t)el_max(first % 2u ? scales[first] : 0, scales[end - 1u]) << 16);
    (unit_bits == 10 ? el_factors_10 : el_factors_14)(scales + slot, factors + slot, scales + end,
        largest);
    return largest;
}

EL_ROUTINE(void, el_clear_weights, (int16_t *weights),
    "   movs r1, #0\n movs r2, #0\n movs r3, #0\n mov r12, #0\n"
    "   .rept 4\n stm r0!, {r1-r3, r12}\n .endr\n"
    "   bx lr\n")

/* From a score to 2^score. r9: exp2, r10: the best score with its fraction all ones, r12: total */
#ifdef __ARM_FEATURE_DSP
#define EL_BELOW(x) "qsub " x ", r10, " x "\n uxtb r8, " x "\n usat " x ", #5, " x ", asr #8\n"
#else
#define EL_BELOW(x)                                                                                \
    "sub " x ", r10, " x "\n uxtb r8, " x "\n lsrs " x ", #8\n usat " x ", #5, " x "\n"
#endif
#define EL_EXP_SCORE(x)                                                                            \
    EL_BELOW(x) "ldrh r8, [r9, r8, lsl #1]\n lsr " x ", r8, " x "\n add r12, " x "\n"

/* From those to stored weights. lr is 2^14. */
#define EL_WEIGHT(x)                                                                               \
    "ldrh r8, [r1], #2\n mla " x ", " x ", r8, lr\n lsrs " x ", #15\n strh " x ", [r2], #2\n"
#ifdef __ARM_FEATURE_DSP
#define EL_WEIGHT_PAIR(even, odd, factors)                                                         \
    "smlabb " even ", " even ", " factors ", lr\n smlabt " odd ", " odd ", " factors ", lr\n"      \
    "lsrs " even ", #15\n pkhbt " even ", " even ", " odd ", lsl #1\n"
#define EL_FOUR_WEIGHTS                                                                            \
    "ldm r1!, {r8, r11}\n" EL_WEIGHT_PAIR("r4", "r5", "r8") EL_WEIGHT_PAIR("r6", "r7", "r11")      \
    "stm r2!, {r4, r6}\n"
#else
#define EL_FOUR_WEIGHTS ".irp x, r4,r5,r6,r7\n" EL_WEIGHT("\\x") ".endr\n"
#endif

/* Slots that do not start on a word go one by one. */
EL_EXP_SCORES_ROUTINE(
    "   push {r0, r3-r11, lr}\n"
    "   ldr r12, [r0]\n"
    EL_EACH("r3", 8,
        "ldm r0!, {r4-r11}\n .irp i, 4,5,6,7,8,9,10,11\n"
        EL_RAISE("r12", "r\\i", "\\i\\()") ".endr\n",
        "ldr r4, [r0], #4\n" EL_RAISE("r12", "r4", "2"))
    "   pop {r0, r3}\n"
    "   push {r12}\n"
    "   ldr r9, [sp, #40]\n orr r10, r12, #255\n mov r12, #0\n mov lr, #1 << 14\n"
    "   lsls r4, r2, #31\n"
    "   bcs 3f\n"
    EL_EACH("r3", 4,
        "ldm r0!, {r4-r7}\n .irp x, r4,r5,r6,r7\n" EL_EXP_SCORE("\\x") ".endr\n" EL_FOUR_WEIGHTS,
        "ldr r4, [r0], #4\n" EL_EXP_SCORE("r4") EL_WEIGHT("r4"))
    "   mov r0, r12\n"
    "   pop {r1, r4-r11, pc}\n"
    "   .irp i, 4,5,6,7,8,9,10,11\n" EL_RAISED("r12", "r\\i", "\\i\\()") ".endr\n"
    EL_RAISED("r12", "r4", "2"))

#endif
