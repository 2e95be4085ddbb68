/* SPDX-License-Identifier: MIT */
/* From a block of int8 keys to its weights in two passes, where nothing adjusts the scores and the
 * slots start at 0. The first scores each pair of slots and finds the best while they are in
 * registers. The results are those of el_score_keys and el_block_softmax.
 */
#ifndef EL_PLAIN_SOFTMAX_H
#define EL_PLAIN_SOFTMAX_H

#include "el_exp_scores.h"
#include "el_query.h"

#define EL_PLAIN_SOFTMAX

/* As in el_keys.h, and r1: scores, r2: the best, r3: scales. The stack has the shift in both high
 * bytes, where the scores end, and what starts a dot product. */
#define EL_SCORE_PAIR(start, even, odd)                                                            \
    "ldm r0!, {r4-r7}\n" start EL_LATER_KEY_WORDS                                                  \
    "ldr r7, [r3], #4\n sub r4, r12, lr, lsl #8\n uxtb r5, r7\n uxtb r6, r7, ror #16\n"            \
    "mul r4, r5\n mul lr, r6\n ldm sp, {r5, r6, r12}\n uqsub8 r7, r5, r7\n"                        \
    "lsrs r5, r7, #8\n lsrs r7, #24\n asrs r4, r5\n asr lr, r7\n stm r1!, {r4, lr}\n"              \
    EL_RAISE("r2", "r4", even) EL_RAISE("r2", "lr", odd)
#define EL_RAISED_PAIR(even, odd) EL_RAISED("r2", "r4", even) EL_RAISED("r2", "lr", odd)

/* Scores at least one slot, with the last lane of its key, and returns the best score. The loop
 * takes four pairs, and is entered part of the way through. If the count is odd, its very last slot
 * may hold anything, and does not count. */
#define EL_SCORES_ROUTINE(name, start)                                                             \
    EL_ROUTINE(int32_t, name, (const void *keys, int32_t *scores, const int16_t *query,            \
                   const uint16_t *scales, int32_t shift, const int32_t *end),                     \
        "   push {r4-r11, lr}\n"                                                                   \
        "   ldrd r6, r7, [sp, #36]\n"                                                              \
        "   ldr r12, [r2, #-4]\n ldm r2, {r8-r11}\n"                                               \
        "   lsls r6, #8\n orr r6, r6, r6, lsl #16\n mov r2, #1 << 31\n"                            \
        "   push {r6, r7, r12}\n"                                                                  \
        "   subs r7, r1, r7\n lsls r7, #28\n"                                                      \
        "   bcs 5f\n bmi 2f\n"                                                                     \
        "1:" EL_SCORE_PAIR(start, "0", "1") "2:" EL_SCORE_PAIR(start, "2", "3")                    \
        "3:" EL_SCORE_PAIR(start, "4", "5") "4:" EL_SCORE_PAIR(start, "6", "7")                    \
        "   cmp r1, r6\n"                                                                          \
        "   blo 1b\n"                                                                              \
        "   mov r0, r2\n"                                                                          \
        "   pop {r1-r11, pc}\n"                                                                    \
        "5: bmi 4b\n b 3b\n"                                                                       \
        EL_RAISED_PAIR("0", "1") EL_RAISED_PAIR("2", "3")                                          \
        EL_RAISED_PAIR("4", "5") EL_RAISED("r2", "r4", "6")                                        \
        "17: cmp r1, r6\n it ls\n movls r2, lr\n b 27b\n")

EL_SCORES_ROUTINE(el_score_only_lane,
    "smlad r12, r4, r8, r12\n sxtb16 r4, r4, ror #8\n smuad lr, r4, r8\n")
EL_SCORES_ROUTINE(el_score_last_lane, "ldm r1, {r12, lr}\n" EL_KEY_WORD("r4", "r8"))

#define EL_EXP_FOUR                                                                                \
    "ldm r0!, {r4-r7}\n .irp x, r4,r5,r6,r7\n" EL_EXP_SCORE("\\x") ".endr\n" EL_FOUR_WEIGHTS

/* The second pass of el_exp_scores, with its registers. Returns the total. */
EL_ROUTINE(uint32_t, el_exp_below, (const int32_t *scores, const uint16_t *factors,
               int16_t *weights, uint32_t count, const int16_t *exp2, int32_t best),
    "   push {r4-r11, lr}\n"
    "   ldrd r9, r10, [sp, #36]\n orr r10, #255\n mov r12, #0\n mov lr, #1 << 14\n"
    "   subs r3, #4\n"
    "   blo 3f\n"
    "   lsls r4, r3, #30\n"
    "   bcc 2f\n"
    "1:" EL_EXP_FOUR "2:" EL_EXP_FOUR
    "   subs r3, #8\n"
    "   bhs 1b\n"
    "3: ands r3, #3\n"
    "   beq 5f\n"
    "4: ldr r4, [r0], #4\n" EL_EXP_SCORE("r4") EL_WEIGHT("r4")
    "   subs r3, #1\n"
    "   bne 4b\n"
    "5: mov r0, r12\n"
    "   pop {r4-r11, pc}\n")

/* el_shift_factors from slot 0, where a short block's last slots may hold anything. */
EL_ROUTINE(int32_t, el_plain_factors, (const uint16_t *scales, uint32_t count, uint16_t *factors),
    "   push {r0, r2, r4-r7, lr}\n"
    "   add r7, r0, r1, lsl #1\n ldrh r2, [r7, #-2]\n lsrs r1, #1\n"
    EL_EACH("r1", 4,
        "ldm r0!, {r3-r6}\n .irp x, r3,r4,r5,r6\n" EL_TOP_OF("\\x") ".endr\n",
        "ldr r3, [r0], #4\n" EL_TOP_OF("r3"))
    "   ror r3, r2, #16\n" EL_TOP_OF("r3")
    "   lsrs r3, r2, #24\n mov r2, r7\n pop {r0, r1}\n mov lr, #255 << 10\n"
    "5: .rept 2\n ldm r0!, {r4, r5}\n" EL_FACTORS_OF("r4", 10) EL_FACTORS_OF("r5", 10)
    "   stm r1!, {r4, r5}\n .endr\n"
    "   cmp r0, r2\n"
    "   blo 5b\n"
    "   mov r0, r3\n"
    "   pop {r4-r7, pc}\n")

/* `factors` come from el_plain_factors, and the result lacks `largest`. */
static inline el_softmax_stats el_plain_softmax(const el_cache *cache, const uint8_t *block,
    uint32_t count, const int16_t *query, int32_t shift, int32_t *scores, const uint16_t *factors,
    const int16_t *exp2, int16_t *weights)
{
    const uint32_t last = (el_dim(cache) - 1u) / EL_LANE * EL_LANE;
    const uint8_t *keys = block + EL_BLOCK_SCALES;
    const uint16_t *scales = el_block_scales(block);
    for (uint32_t i = 0; i < last; i += EL_LANE, keys += EL_KEY_BLOCK * EL_LANE) {
        (i ? el_add_keys_int8 : el_dot_keys_int8)(keys, query + EL_QUERY_HEADER + i, scores,
            scores + ((count + 3u) & ~3u));
    }
    query += EL_QUERY_HEADER + last;
    const int32_t excess = el_excess_shift(&shift);
    int32_t best = (last ? el_score_last_lane : el_score_only_lane)(keys, scores, query, scales,
        shift, scores + count);
    if (excess) {
        el_shift(scores, count, 0, excess, scores);
        best >>= excess;
    }
    if (count % 8u) { /* the values are summed in runs of eight slots */
        el_word *run = (el_word *)(void *)(weights + (count & ~7u));
        run[0] = run[1] = run[2] = run[3] = 0;
    }
    const el_softmax_stats found = {
        best, 0, el_exp_below(scores, factors, weights, count, exp2, best)};
    return found;
}

#endif
