/* SPDX-License-Identifier: MIT */
/* The best tags for a sentence's words, by Viterbi's search.
 *
 * Tag 0 is outside every field. Slot s has the tags 1 + 2s, which begins a span, and 2 + 2s, which
 * continues it and may only follow one of the two.
 */
#ifndef EL_TAGGING_H
#define EL_TAGGING_H

#include "el_commands_tables.h"

#define EL_TAGS (1u + 2u * EL_SLOTS)
#define EL_TAG_BITS 8         /* fractional bits of a tag's score */
#define EL_TAG_LIMIT (1 << 16) /* of a score, so that a sentence's sum fits 32 bits */
#define EL_NEVER (-(1 << 30))

/* A word's row of the head, which stays in the scratch arena until the answer is read. */
static inline int32_t *el_tag_scores(const el_pass *pass, uint32_t word)
{
    return (int32_t *)el_memory(pass, EL_TAGS_AT) + (size_t)word * EL_TAGS_STRIDE + EL_HEADER;
}

/* From block floating point to fixed point, in place. */
static void el_fix_tag_scores(int32_t *scores)
{
    const int32_t left = *(scores - EL_HEADER) + EL_TAG_BITS;
    const int32_t down = el_amount(-left), up = el_clamp(left, 0, 14);
    for (uint32_t i = 0; i < EL_TAGS; i++) {
        const int32_t held = el_clamp(scores[i] >> down, -EL_TAG_LIMIT, EL_TAG_LIMIT);
        scores[i] = el_clamp(el_shift_up(held, up), -EL_TAG_LIMIT, EL_TAG_LIMIT);
    }
}

static inline void el_keep_best_two(int32_t *best, int32_t score)
{
    if (score > best[1]) {
        best[1] = score > best[0] ? best[0] : score;
        best[0] = el_max(best[0], score);
    }
}

/* Keeps the two best scores of each state, so it also gives the lead of the best tags. */
static int32_t el_search_tags(el_sentence *sentence, const el_pass *pass)
{
    el_slot *const slots = sentence->slots;
    int32_t anywhere[2] = {0, EL_NEVER};
    for (el_slot *slot = slots; slot < slots + EL_SLOTS; slot++) {
        slot->within[0] = slot->within[1] = EL_NEVER;
    }
    for (uint32_t word = 0; word < sentence->rows; word++) {
        const int32_t *scores = el_tag_scores(pass, word), outside = *scores++;
        const int32_t before[2] = {anywhere[0], anywhere[1]};
        uint8_t *continues = sentence->continues[word];
        sentence->winners[word] = 0;
        for (el_slot *slot = slots; slot < slots + EL_SLOTS; slot++, scores += 2) {
            const int may_begin = !slot->only || slot->only == word + 1u;
            const int32_t begin = may_begin ? scores[0] - outside - slot->doubt : EL_NEVER;
            const int32_t inside = scores[1] - outside, *old = slot->within;
            const int32_t carried = old[0] > EL_NEVER ? old[0] + inside : EL_NEVER;
            int32_t best[2] = {
                el_max(before[0] + begin, EL_NEVER), el_max(before[1] + begin, EL_NEVER)};
            *continues++ = carried > best[0];
            el_keep_best_two(best, carried);
            el_keep_best_two(best, old[1] > EL_NEVER ? old[1] + inside : EL_NEVER);
            if (best[0] > anywhere[0]) {
                sentence->winners[word] = (uint8_t)(slot - slots + 1);
            }
            el_keep_best_two(anywhere, slot->within[0] = best[0]);
            el_keep_best_two(anywhere, slot->within[1] = best[1]);
        }
    }
    for (uint32_t word = sentence->rows, slot = 0; word-- > 0u;) { /* slots count from 1 here */
        slot = slot ? slot : sentence->winners[word];
        const int continues = slot && sentence->continues[word][slot - 1u];
        sentence->tags[word] = (uint8_t)(slot ? 2u * slot - !continues : 0u);
        slot = continues ? slot : 0u;
    }
    return anywhere[0] - anywhere[1];
}

/* The slot's next span from `*end` on. Returns zero if it has no more. */
static int el_next_span(const el_sentence *sentence, uint32_t slot, uint32_t *first, uint32_t *end)
{
    for (*first = *end; *first < sentence->rows; ++*first) {
        if (sentence->tags[*first] == 1u + 2u * slot) {
            *end = *first + 1u;
            while (*end < sentence->rows && sentence->tags[*end] == 2u + 2u * slot) {
                ++*end;
            }
            return 1;
        }
    }
    return 0;
}

/* Holds the first slot that has too many spans to its best one. Returns zero if none has. */
static int el_narrow_search(el_sentence *sentence, const el_pass *pass)
{
    for (el_slot *slot = sentence->slots; slot < sentence->slots + EL_SLOTS; slot++) {
        const uint32_t index = (uint32_t)(slot - sentence->slots);
        uint32_t first, end = 0, n_spans = 0, best_first = 0;
        int32_t best = INT32_MIN;
        for (; slot->is_single && el_next_span(sentence, index, &first, &end); n_spans++) {
            int32_t sum = 0;
            for (uint32_t word = first; word < end; word++) {
                const int32_t *scores = el_tag_scores(pass, word);
                sum += scores[sentence->tags[word]] - scores[0];
            }
            best_first = sum > best ? first : best_first;
            best = el_max(best, sum);
        }
        if (n_spans > 1u) {
            slot->only = (uint16_t)(best_first + 1u);
            return 1;
        }
    }
    return 0;
}

#endif
