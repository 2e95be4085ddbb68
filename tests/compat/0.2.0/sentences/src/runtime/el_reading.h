/* SPDX-License-Identifier: MIT */
/* From the heads' scores to the answer's struct and its confidence. */
#ifndef EL_READING_H
#define EL_READING_H

#include "el_numbers.h"
#include "el_probability.h"
#include "el_tagging.h"

#include EL_ANSWER_FIELDS /* el_fields and el_forms, generated from the schema */

EL_BEGIN_COMPACT

#define EL_ANSWER_PART(type, answer, at) ((type *)(void *)((uint8_t *)(answer) + (at)))

static uint32_t el_outcomes_of(const el_context *ctx, const el_field *field)
{
    return field->n_outcomes +
           (field->implied ? el_learnt_of(ctx)->n_implied[field->implied - 1u] : 0u);
}

/* The first of the best, leaving out the one at `skipped` if there is any other. */
static uint32_t el_best_outcome(const int32_t *logits, uint32_t count, uint32_t skipped)
{
    uint32_t best = skipped == 0u && count > 1u;
    for (uint32_t i = best + 1u; i < count; i++) {
        best = i != skipped && logits[i] > logits[best] ? i : best;
    }
    return best;
}

static uint32_t el_nats_below(int32_t top, int32_t logit)
{
    return el_least((uint32_t)top - (uint32_t)logit, EL_MOST_NATS);
}

/* `share` times one entry of a softmax. */
static uint32_t el_times_share(const el_context *ctx, uint32_t share, const int32_t *logits,
    uint32_t count, uint32_t chosen)
{
    const int32_t top = logits[el_best_outcome(logits, count, count)];
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += el_probability(ctx, el_nats_below(top, logits[i]));
    }
    const uint32_t own = el_probability(ctx, el_nats_below(top, logits[chosen]));
    return (uint32_t)((uint64_t)share * ((own << 16) / sum) >> 16);
}

/* Beginning a span costs as much as the pooled head prefers another outcome to reading it. */
static void el_open_search(const el_context *ctx, el_sentence *sentence)
{
    for (const el_field *field = el_fields; field < EL_FIELDS_END; field++) {
        if (field->slot) {
            el_slot *slot = &sentence->slots[field->slot - 1u];
            const int32_t *logits = sentence->choices + field->first_choice;
            const uint32_t count = el_outcomes_of(ctx, field);
            const int32_t top = logits[el_best_outcome(logits, count, count)];
            const uint32_t nats = el_nats_below(top, logits[field->n_outcomes - 1u]);
            slot->doubt = (int32_t)(nats >> (16 - EL_TAG_BITS));
            slot->only = 0;
            slot->is_single = !field->is_array;
        }
    }
    sentence->margin = 16 << EL_TAG_BITS;
    for (uint32_t word = 0; word < sentence->rows; word++) {
        sentence->tags[word] = 0;
    }
}

static void el_put_integer(EL_API(answer) *answer, uint32_t at, uint32_t size, int64_t value)
{
    if (size == 1u) {
        *EL_ANSWER_PART(uint8_t, answer, at) = (uint8_t)value;
    } else if (size == 2u) {
        *EL_ANSWER_PART(uint16_t, answer, at) = (uint16_t)value;
    } else if (size == 4u) {
        *EL_ANSWER_PART(int32_t, answer, at) = (int32_t)value;
    } else if (size == 8u) {
        *EL_ANSWER_PART(int64_t, answer, at) = value;
    }
}

/* Reads one value from some words, or from none. Returns nonzero if it is within its bounds. */
static int el_put_item(el_sentence *sentence, const el_form *form, uint32_t at, uint32_t first,
    uint32_t end)
{
    if (EL_NUMBER_WORDS && form->kind == EL_NUMBER) {
        int64_t value;
        const int is_sound = el_read_number(sentence, first, end, form, &value);
        el_put_integer(sentence->answer, at, form->size, value);
        return is_sound;
    }
    const uint32_t start = end ? sentence->words[first].start : 0u;
    const uint32_t limit = end ? sentence->words[end - 1u].end : 0u;
    uint32_t stop = start, n_characters = 0;
    for (; stop < limit && n_characters < form->high; n_characters++) {
        stop += el_utf8_size(sentence->text[stop]);
    }
    EL_ANSWER_PART(EL_API(span), sentence->answer, at)->offset = (uint16_t)start;
    EL_ANSWER_PART(EL_API(span), sentence->answer, at)->length = (uint16_t)(stop - start);
    return end && stop == limit && n_characters >= form->low;
}

static int el_put_spans(el_sentence *sentence, const el_field *field, const el_form *form)
{
    uint32_t first, end = 0, count = 0;
    int is_sound = 1;
    if (!field->is_array) {
        const int found = el_next_span(sentence, field->slot - 1u, &first, &end);
        return el_put_item(sentence, form, form->at, found ? first : 0u, end);
    }
    for (; el_next_span(sentence, field->slot - 1u, &first, &end); count++) {
        is_sound &= count < form->most_items &&
                    el_put_item(sentence, form, form->at + count * form->size, first, end);
    }
    el_put_integer(sentence->answer, form->count_at, 2, el_least(count, form->most_items));
    return is_sound && count >= form->least_items;
}

/* Returns zero if the value breaks a bound or lacks a part. */
static int el_put_field(const el_context *ctx, el_sentence *sentence, const el_field *field,
    uint32_t outcome)
{
    EL_API(answer) *answer = sentence->answer;
    const uint32_t listed = el_least(outcome, field->n_outcomes - 1u);
    for (uint32_t index = 0; index < field->n_forms; index++) {
        const el_form *form = &el_forms[field->first_form + index];
        if (listed - form->first_outcome >= form->n_outcomes) {
            continue;
        }
        el_put_integer(answer, field->flag_at, field->flag_at ? 1u : 0u, 1);
        el_put_integer(answer, field->kind_at, field->kind_at ? 2u : 0u, index);
        if (form->kind == EL_CONSTANTS) {
            el_put_integer(answer, form->at, form->size, outcome - form->first_outcome);
        } else if (outcome > listed) {
            const int64_t *implied = el_learnt_of(ctx)->implied[field->implied - 1u];
            el_put_integer(answer, form->at, form->size, implied[outcome - field->n_outcomes]);
        } else if (outcome == field->n_outcomes - 1u) { /* the one before it is an empty array */
            return el_put_spans(sentence, field, form);
        }
    }
    return 1;
}

/* Between the two nearest knots, which are closest together near 0 and 1. */
static uint32_t el_calibrated(const el_learnt *learnt, uint32_t share)
{
    static const uint32_t knots[EL_KNOTS] = {EL_KNOT_VALUES};
    uint32_t upper = 1;
    while (knots[upper] < share) {
        upper++;
    }
    const uint32_t low = learnt->calibration[upper - 1u], rise = learnt->calibration[upper] - low;
    const uint32_t from = knots[upper - 1u];
    return share ? low + rise * (share - from) / (knots[upper] - from) : 0u;
}

/* el_probability, read backwards. */
static int32_t el_logarithm(const el_context *ctx, uint32_t confidence)
{
    uint32_t low = 0, high = EL_MOST_NATS;
    while (low < high) {
        const uint32_t middle = (low + high) / 2u;
        if (el_probability(ctx, middle) <= confidence) {
            high = middle;
        } else {
            low = middle + 1u;
        }
    }
    return confidence ? -(int32_t)low : -INT32_MAX;
}

/* The answer is all zeros beforehand. The first two choices are "no command" and "a command". */
static void el_read_sentence(const el_context *ctx, el_sentence *sentence)
{
    const el_learnt *learnt = el_learnt_of(ctx);
    EL_API(answer) *answer = sentence->answer;
    uint32_t share = el_times_share(ctx, ctx->position ? EDGELLM_ONE : 0u, sentence->choices, 2, 1);
    if (EL_SLOTS > 0) {
        const int32_t rivals[2] = {el_shift_up(sentence->margin, 16 - EL_TAG_BITS), 0};
        share = el_times_share(ctx, share, rivals, 2, 0);
    }
    for (const el_field *field = el_fields; field < EL_FIELDS_END; field++) {
        const int32_t *logits = sentence->choices + field->first_choice;
        const uint32_t count = el_outcomes_of(ctx, field);
        const uint32_t read = field->slot ? field->n_outcomes - 1u : count;
        uint32_t first, end = 0;
        const int is_found = field->slot && el_next_span(sentence, field->slot - 1u, &first, &end);
        const uint32_t outcome = is_found ? read : el_best_outcome(logits, count, read);
        share = el_times_share(ctx, share, logits, count, outcome);
        share = el_put_field(ctx, sentence, field, outcome) ? share : 0u;
    }
    answer->confidence = el_calibrated(learnt, share);
    answer->logprob = el_logarithm(ctx, answer->confidence);
    answer->accepted = answer->confidence && answer->confidence >= learnt->threshold;
}

EL_END_COMPACT

#endif
