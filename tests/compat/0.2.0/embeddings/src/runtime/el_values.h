/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for values, and a faster one for a cache that holds values alone.
 *
 * There a halfword has two dimensions of one slot, and the trick of el_keys.h applies to them.
 */
#ifndef EL_VALUES_H
#define EL_VALUES_H

#include "el_dsp.h"
#include "el_lanes.h"

/* r4-r11: the sums, r2: two slots' weights, r3 and r12: values */
#define EL_VALUES_LOOP(pair)                                                                       \
    "   push {r2, r4-r11, lr}\n"                                                                   \
    "   mov lr, r3\n"                                                                              \
    "   .irp sum, r4,r5,r6,r7,r8,r9,r10,r11\n mov \\sum, #0\n .endr\n"                             \
    "1: ldr r2, [r1], #4\n" pair                                                                   \
    "   cmp r1, lr\n"                                                                              \
    "   bne 1b\n"                                                                                  \
    "   pop {r2}\n"                                                                                \
    "   stm r2, {r4-r11}\n"                                                                        \
    "   pop {r4-r11, pc}\n"

/* Adds the halves of a word, times the weight in the half `of` r2. */
#define EL_ADD_HALVES(low, high, word, of)                                                         \
    "smlab" of " " low ", " word ", r2, " low "\n smlat" of " " high ", " word ", r2, " high "\n"

#define EL_SHARED_WORD(low, high)                                                                  \
    "ldr r3, [r0], #4\n eor r3, #0x00800080\n sxtb16 r12, r3, ror #8\n sxtb16 r3, r3\n"            \
    EL_ADD_HALVES(low, high, "r3", "b") EL_ADD_HALVES(low, high, "r12", "t")

EL_VALUES_ROUTINE(el_sum_values_int8, EL_VALUES_LOOP(
    EL_SHARED_WORD("r4", "r5") EL_SHARED_WORD("r6", "r7")
    EL_SHARED_WORD("r8", "r9") EL_SHARED_WORD("r10", "r11")))

#define EL_WIDE_FOUR(a, b, c, d, of)                                                               \
    "ldm r0!, {r3, r12}\n" EL_ADD_HALVES(a, b, "r3", of) EL_ADD_HALVES(c, d, "r12", of)
#define EL_WIDE_SLOT(of)                                                                           \
    EL_WIDE_FOUR("r4", "r5", "r6", "r7", of) EL_WIDE_FOUR("r8", "r9", "r10", "r11", of)

EL_VALUES_ROUTINE(el_sum_values_int16, EL_VALUES_LOOP(EL_WIDE_SLOT("b") EL_WIDE_SLOT("t")))

#define EL_VALUES_ALONE 2u, 1u /* lane_dims, lane_slots */

#define EL_VALUE_WORD(v, w)                                                                        \
    "smlad r2, " v ", " w ", r2\n sxtb16 " v ", " v ", ror #8\n smlad r3, " v ", " w ", r3\n"

/* Merges pairs of dimensions, up to `sums_end`, over 1 to 4 runs of eight slots. The loop over the
 * runs is unrolled, and entered part of the way through.
 * The stack has what starts a pair: its two sums, keep, the bytes to skip, sums_end, where to enter
 * and the weights. */
EL_ROUTINE(void, el_accumulate_pairs, (const void *values, const int16_t *weights, uint32_t runs,
               int32_t *sums, const int32_t *sums_end, int32_t keep, int32_t drop),
    "   push {r4-r11, lr}\n"
    "   mov r12, r1\n"
    "   rsb r7, r2, #4\n"
    "   mov r4, #0\n mvn lr, #0x007F007F\n" /* -128 in each half */
    /* A run is 5 wide instructions here, and 14 below. */
    "   movs r2, #20 + " EL_LANDING_BYTES "\n mul r2, r7\n"
    "   add pc, r2\n nop\n"
    "   .rept 4\n" EL_LANDING
    "   ldm.w r1!, {r8-r11}\n .irp w, r8,r9,r10,r11\n smlad r4, \\w, lr, r4\n .endr\n"
    "   .endr\n"
    "   mov r1, r3\n mov r2, r4\n movs r3, #0\n"
    "   ldrd r8, r6, [sp, #36]\n"
    "   ldr lr, [sp, #44]\n"
    "   adr.w r9, 2f\n"
    "   movs r4, #56 + " EL_LANDING_BYTES "\n mla r9, r7, r4, r9\n orr r9, #1\n"
    "   lsls r7, #4\n"
    "   push {r2, r3, r6-r9, r12}\n"
    "   bx r9\n"
    "   .balign 4\n"
    "2: .rept 4\n" EL_LANDING
    "   ldm.w r0!, {r4-r7}\n"
    "   ldm.w r12!, {r8-r11}\n"
    EL_VALUE_WORD("r4", "r8") EL_VALUE_WORD("r5", "r9")
    EL_VALUE_WORD("r6", "r10") EL_VALUE_WORD("r7", "r11")
    "   .endr\n"
    "   sub r4, r2, r3, lsl #8\n"
    "   asr r4, lr\n asr r5, r3, lr\n"
    "   ldm sp, {r2, r3, r6-r9, r12}\n"
    "   ldm r1, {r10, r11}\n"
    "   asr r10, r6\n asr r11, r6\n add r4, r10\n add r5, r11\n"
    "   stm r1!, {r4, r5}\n"
    "   add r0, r7\n"
    "   cmp r1, r8\n"
    "   it ne\n"
    "   bxne r9\n"
    "   add sp, #28\n"
    "   pop {r4-r11, pc}\n")

#define EL_VALUES_FOR_TWO

#define EL_VALUE_WORD_FOR_TWO(v, w, other)                                                         \
    "smlad r2, " v ", " w ", r2\n smlad r1, " v ", " other ", r1\n sxtb16 " v ", " v ", ror #8\n"  \
    "smlad r3, " v ", " w ", r3\n smlad lr, " v ", " other ", lr\n"
#define EL_MERGE_PAIR(even, odd, at, keep, drop)                                                   \
    "ldm " at ", {r10, r11}\n sub " even ", " even ", " odd ", lsl #8\n"                           \
    "asr r10, " keep "\n asr r11, " keep "\n asr " even ", " drop "\n asr " odd ", " drop "\n"     \
    "add " even ", r10\n add " odd ", r11\n"

/* The same for two heads, which share the loading and the unpacking of the values. The second one's
 * weights and sums follow the first's. `shifts` has each head's keep and drop.
 * The weights go on the stack, two words of each head in turn. Below them are the shifts, the sums,
 * the bytes to the second head's and the bytes to skip; then what starts a pair. */
EL_ROUTINE(void, el_accumulate_pairs_for_two, (const void *values, const int16_t *weights,
               uint32_t runs, int32_t *sums, uint32_t sums_bytes, const int32_t *shifts),
    "   push {r0, r2-r11, lr}\n"
    "   mov r0, sp\n"
    "   add r2, r1, r2, lsl #4\n"
    "   movs r3, #0\n mov r12, #0\n mvn lr, #0x007F007F\n"
    "1: ldmdb r2!, {r4, r5, r8, r9}\n ldrd r6, r7, [r2, #64]\n ldrd r10, r11, [r2, #72]\n"
    "   .irp w, r4,r5,r8,r9\n smlad r3, \\w, lr, r3\n .endr\n"
    "   .irp w, r6,r7,r10,r11\n smlad r12, \\w, lr, r12\n .endr\n"
    "   push {r4-r11}\n"
    "   cmp r2, r1\n"
    "   bne 1b\n"
    "   mov r1, r12\n mov r2, r3\n movs r3, #0\n mov r12, sp\n mov lr, #0\n"
    "   push {r0}\n"
    "   ldrd r9, r6, [r0, #48]\n"
    "   ldm r0, {r0, r7, r8}\n"
    "   add r4, r8, r9\n"
    "   rsb r7, r7, #4\n"
    "   adr.w r5, 2f\n orr r5, #1\n"
    "   mov r10, #92 + " EL_LANDING_BYTES "\n mla r5, r7, r10, r5\n"
    "   push {r1-r5, r12, lr}\n"
    "   lsl r10, r7, #4\n"
    "   mov r11, r5\n"
    "   ldm r6, {r4-r7}\n"
    "   push {r4-r10}\n"
    "   bx r11\n"
    "   .balign 4\n"
    "2: .rept 4\n" EL_LANDING
    "   ldm.w r0!, {r4-r7}\n"
    "   ldm.w r12!, {r8-r11}\n"
    EL_VALUE_WORD_FOR_TWO("r4", "r8", "r10") EL_VALUE_WORD_FOR_TWO("r5", "r9", "r11")
    "   ldm.w r12!, {r8-r11}\n"
    EL_VALUE_WORD_FOR_TWO("r6", "r8", "r10") EL_VALUE_WORD_FOR_TWO("r7", "r9", "r11")
    "   .endr\n"
    "   ldm sp, {r4-r9, r12}\n"
    "   add r9, r8\n add r0, r12\n"
    EL_MERGE_PAIR("r2", "r3", "r8", "r4", "r5") "stm r8!, {r2, r3}\n"
    EL_MERGE_PAIR("r1", "lr", "r9", "r6", "r7") "stm r9, {r1, lr}\n"
    "   add r4, sp, #28\n"
    "   str r8, [sp, #16]\n"
    "   ldm r4, {r1-r5, r12, lr}\n"
    "   cmp r8, r4\n"
    "   it ne\n"
    "   bxne r5\n"
    "   ldr r0, [sp, #56]\n"
    "   mov sp, r0\n"
    "   pop {r0, r2-r11, pc}\n")

/* `dim` is even. */
static inline void el_accumulate_for_two(const uint8_t *block, uint32_t first, uint32_t end,
    const el_block_weights *weights, const int32_t *shifts, uint32_t dim, int32_t *sums)
{
    const uint32_t slot = first & ~7u;
    el_accumulate_pairs_for_two(block + EL_BLOCK_SCALES + 2u * slot, weights->of + slot,
        (end - slot + 7u) / 8u, sums, dim * sizeof *sums, shifts);
}

static inline void el_accumulate_alone(const uint8_t *values, uint32_t first, uint32_t end,
    const int16_t *weights, el_merge merge, int32_t *sums)
{
    const uint32_t slot = first & ~7u, runs = (end - slot + 7u) / 8u, even = merge.count & ~1u;
    values += 2u * slot;
    if (even) {
        el_accumulate_pairs(values, weights + slot, runs, sums, sums + even, merge.keep,
            merge.drop);
    }
    if (merge.count % 2u) {
        int32_t last[2] = {sums[even], 0};
        el_accumulate_pairs(values + even * EL_KEY_BLOCK, weights + slot, runs, last, last + 2,
            merge.keep, merge.drop);
        sums[even] = last[0];
    }
}

#endif
