/* SPDX-License-Identifier: MIT */
/* Reads a sentence's numbers, in digits or in English words. */
#ifndef EL_NUMBERS_H
#define EL_NUMBERS_H

#include "el_words.h"

EL_BEGIN_COMPACT

#define EL_MAX_DIGITS 12u /* so that a million times a number still fits 63 bits */

/* A word's meaning is its value if that is below 100, and otherwise one of these. */
enum {
    EL_HUNDRED = 100,
    EL_THOUSAND,
    EL_MILLION,
    EL_AND,
    EL_MINUS,
    EL_POINT,
    EL_A,
    EL_HALF,
    EL_DIGITS,
    EL_OTHER
};

/* The words from `first` to `end` say digits / 10^places, unless they are like 9:30. */
typedef struct {
    int64_t digits;
    uint32_t first, end, places;
    int is_valid;
} el_phrase;

/* A word's place in a list with a space after each, or UINT32_MAX. */
static uint32_t el_place_in(const char *list, const el_letters *letters)
{
    for (uint32_t place = 0; *list; place++) {
        uint32_t same = 0;
        while (letters->marked[same + 1u] == (uint32_t)list[same]) {
            same++;
        }
        if (same == letters->count && list[same] == ' ') {
            return place;
        }
        while (*list++ != ' ') {
        }
    }
    return UINT32_MAX;
}

static uint8_t el_meaning_of(const el_letters *letters, uint32_t last_byte)
{
    static const uint8_t meanings[] = {20, 30, 40, 50, 60, 70, 80, 90, 20, 30, EL_HUNDRED,
        EL_THOUSAND, EL_MILLION, EL_AND, EL_MINUS, EL_MINUS, EL_POINT, EL_A, EL_HALF};
    /* "second" is left out, for the sake of "a thirty second timer". */
    const uint32_t place = el_place_in(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen zeroth first . third fourth fifth sixth "
        "seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth sixteenth "
        "seventeenth eighteenth nineteenth twenty thirty forty fifty sixty seventy eighty ninety "
        "twentieth thirtieth hundred thousand million and minus negative point a half ",
        letters);
    if (place == UINT32_MAX) {
        return el_is_digit(last_byte) ? EL_DIGITS : EL_OTHER;
    }
    return (uint8_t)(place < 20u ? place : place < 40u ? place - 20u : meanings[place - 40u]);
}

static uint32_t el_meaning_at(const el_sentence *sentence, uint32_t word)
{
    return word < sentence->rows ? sentence->meanings[word] : (uint32_t)EL_OTHER;
}

/* 0 for a word that multiplies nothing. */
static uint32_t el_factor_of(uint32_t meaning)
{
    static const uint32_t factors[] = {100, 1000, 1000000};
    return el_within(meaning, EL_HUNDRED, EL_MILLION) ? factors[meaning - EL_HUNDRED] : 0u;
}

/* Commas must part thousands, and there may be one point. */
static void el_read_digits(const el_sentence *sentence, el_phrase *phrase)
{
    el_letters letters;
    uint32_t n_figures = 0, run = 0, mark = 0;
    int is_valid = el_spell(sentence->text, sentence->words[phrase->end++], &letters);
    const uint32_t is_negative = letters.marked[1] == '-';
    for (uint32_t at = 1u + is_negative; is_valid && at <= letters.count; at++) {
        const uint32_t c = letters.marked[at];
        if (el_is_digit(c)) {
            is_valid = ++n_figures <= EL_MAX_DIGITS;
            phrase->digits = 10 * phrase->digits + (int32_t)(c - '0');
            run++;
        } else {
            is_valid = c != ':' && (mark ? mark == ',' && run == 3u : c == '.' || run <= 3u);
            mark = c;
            run = 0;
        }
    }
    phrase->is_valid = is_valid && (mark != ',' || run == 3u);
    if (phrase->is_valid) {
        const uint32_t factor = el_factor_of(el_meaning_at(sentence, phrase->end));
        phrase->digits *= (is_negative ? -1 : 1) * (int32_t)(factor ? factor : 1u);
        phrase->end += factor != 0u;
        phrase->places = mark == '.' ? run : 0u;
    }
}

static void el_read_words(const el_sentence *sentence, el_phrase *phrase)
{
    uint32_t group = 0, scale = UINT32_MAX;
    for (uint32_t last = EL_OTHER;; phrase->end++) {
        const uint32_t meaning = el_meaning_at(sentence, phrase->end);
        const uint32_t factor = el_factor_of(meaning);
        const uint32_t counted = last == EL_OTHER ? 1u : group;
        const int after_scale = el_factor_of(last) > 100u;
        if (meaning < 100u && (last >= 100u || (last >= 20u && meaning < 10u))) {
            group += meaning;
        } else if (factor == 100u && group < 100u && !after_scale) {
            group = 100u * counted;
        } else if (factor > 100u && factor < scale && !after_scale) {
            phrase->digits += (int64_t)factor * counted;
            group = 0;
            scale = factor;
        } else if (meaning != EL_AND || !el_factor_of(last) ||
                   el_meaning_at(sentence, phrase->end + 1u) >= 100u) {
            phrase->digits += group;
            return;
        }
        last = meaning;
    }
}

/* After a whole number: "and a half", or "point" and its figures. */
static void el_read_fraction(const el_sentence *sentence, el_phrase *phrase)
{
    const int32_t sign = phrase->digits < 0 ? -1 : 1;
    const uint32_t first = el_meaning_at(sentence, phrase->end);
    uint32_t next = el_meaning_at(sentence, phrase->end + 1u);
    if (sign * phrase->digits >= INT64_C(1000000000000)) {
        return;
    }
    if (first == EL_AND && next == EL_A && el_meaning_at(sentence, phrase->end + 2u) == EL_HALF) {
        phrase->digits = 10 * phrase->digits + 5 * sign;
        phrase->places = 1;
        phrase->end += 3u;
    } else if (first == EL_POINT && (next < 100u || next == EL_DIGITS)) {
        for (phrase->end++; next < 10u && phrase->places < 6u; phrase->places++) {
            phrase->digits = 10 * phrase->digits + sign * (int32_t)next;
            next = el_meaning_at(sentence, ++phrase->end);
        }
        if (next < 100u || next == EL_DIGITS) { /* "two point twenty": better unread than wrong */
            phrase->is_valid = 0;
            phrase->end++;
        }
    }
}

/* The longest number that starts at a word: "nine thirty" is two. Returns zero if none does. */
static int el_read_phrase(const el_sentence *sentence, uint32_t at, el_phrase *phrase)
{
    const uint32_t first = at + (el_meaning_at(sentence, at) == EL_MINUS);
    phrase->digits = phrase->places = 0;
    phrase->first = at;
    phrase->end = first;
    phrase->is_valid = 1;
    if (el_meaning_at(sentence, first) == EL_DIGITS) {
        el_read_digits(sentence, phrase);
    } else {
        el_read_words(sentence, phrase);
    }
    if (phrase->end == first) {
        return 0;
    }
    if (phrase->is_valid && !phrase->places) {
        el_read_fraction(sentence, phrase);
    }
    phrase->digits = first > at ? -phrase->digits : phrase->digits;
    return 1;
}

/* Divides by ten and returns the remainder, 16 bits at a time, to need no 64-bit division. */
static uint32_t el_drop_digit(uint64_t *value)
{
    uint64_t rest = *value;
    uint32_t remainder = 0;
    for (uint32_t part = 0; part < 4u; part++) {
        const uint32_t dividend = remainder << 16 | (uint32_t)(rest >> 48);
        remainder = dividend % 10u;
        rest = rest << 16 | dividend / 10u;
    }
    *value = rest;
    return remainder;
}

/* Gives a value within the bounds, and returns nonzero if it is the one that the words say. */
static int el_read_number(const el_sentence *sentence, uint32_t first, uint32_t end,
    const el_form *form, int64_t *value)
{
    el_phrase phrase;
    uint32_t n_found = 0, places = 0;
    uint64_t size = 0;
    int is_sound = 0, is_negative = 0;
    for (uint32_t at = 0; at < end;) {
        const int found = el_read_phrase(sentence, at, &phrase);
        at = found ? phrase.end : at + 1u;
        if (found && phrase.end > first) {
            is_sound = !n_found++ && phrase.is_valid;
            is_negative = phrase.digits < 0;
            size = (uint64_t)(is_negative ? -phrase.digits : phrase.digits);
            places = phrase.places;
        }
    }
    for (; places > form->decimals; places--) {
        is_sound = !el_drop_digit(&size) && is_sound;
    }
    for (size = is_sound ? size : 0u; places < form->decimals; places++) {
        size = size > INT64_MAX / 10 ? (uint64_t)INT64_MAX : 10u * size;
    }
    const int64_t said = is_negative ? -(int64_t)size : (int64_t)size;
    *value = el_clamp64(said, form->low, form->high);
    return is_sound && *value == said;
}

EL_END_COMPACT

#endif
