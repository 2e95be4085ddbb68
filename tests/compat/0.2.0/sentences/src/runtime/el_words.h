/* SPDX-License-Identifier: MIT */
/* Splits a sentence into words, and finds the rows of the embedding that each word adds up. */
#ifndef EL_WORDS_H
#define EL_WORDS_H

#include "el_commands_tables.h"
#include "el_embed_sum.h"
#include "el_utf8.h"

EL_BEGIN_COMPACT

#define EL_MAX_LETTERS 24u /* later ones make no difference */
#define EL_MAX_PIECES 4u
#define EL_FIRST_GRAMS 4u
#define EL_LAST_GRAMS 3u
#define EL_NO_CHARACTER UINT32_MAX

/* FNV-1a over code points. Each kind of hash starts from its own value. */
enum { EL_HASH_WORD, EL_HASH_CONTINUATION, EL_HASH_GRAM, EL_HASH_FORM };
#define EL_FNV_START 0x811C9DC5u
#define EL_FNV(hash, letter) (((hash) ^ (letter)) * 0x01000193u)

/* A word in lower case, between a 1 and a 2. */
typedef struct {
    uint32_t count, marked[EL_MAX_LETTERS + 2u];
} el_letters;

static inline int el_within(uint32_t value, uint32_t first, uint32_t last)
{
    return value - first <= last - first;
}

static inline int el_is_digit(uint32_t c)
{
    return el_within(c, '0', '9');
}

/* Of the scripts that put spaces between words. Any other character is a word of its own. */
static int el_is_letter(uint32_t c)
{
    return el_within(c, 'a', 'z') || el_within(c, 0xC0, 0x1FFF) || el_within(c, 0xAC00, 0xD7A3);
}

static int el_is_gap(uint32_t c)
{
    for (const char *mark = "!\"'(),-.;?"; *mark; mark++) {
        if (c == (uint32_t)*mark) {
            return 1;
        }
    }
    return c <= ' ' || el_within(c, 0x7F, 0xA1) || c == 0xAB || c == 0xBB || c == 0xBF ||
           el_within(c, 0x2000, 0x206F) || el_within(c, 0x3000, 0x3002) || c == 0xFEFF;
}

/* Takes one character, with Latin-1, Greek and Cyrillic capitals in lower case. */
static uint32_t el_take(const uint8_t *text, uint32_t size, uint32_t *at)
{
    const uint32_t c = *at < size ? el_utf8_read(text + *at, at) : EL_NO_CHARACTER;
    if (el_within(c, 'A', 'Z') || (el_within(c, 0xC0, 0xDE) && c != 0xD7) ||
        el_within(c, 0x391, 0x3A9) || el_within(c, 0x410, 0x42F)) {
        return c + 32u;
    }
    return el_within(c, 0x400, 0x40F) ? c + 80u : c == 0x2019 ? '\'' : c == 0x2212 ? '-' : c;
}

/* Where the word that starts at `at` ends, or `at` if none starts there. */
static uint32_t el_word_end(const uint8_t *text, uint32_t size, uint32_t at, uint32_t before)
{
    uint32_t next = at, end = at;
    const uint32_t first = el_take(text, size, &next), after_first = next;
    uint32_t c = first;
    if (!el_is_letter(before) && !el_is_digit(before) && before != '.') {
        c = c == '-' ? el_take(text, size, &next) : c;
        c = c == '.' ? el_take(text, size, &next) : c;
    }
    while (el_is_digit(c)) {
        end = next;
        c = el_take(text, size, &next);
        c = c == '.' || c == ',' || c == ':' ? el_take(text, size, &next) : c;
    }
    if (end > at) {
        return end;
    }
    next = after_first;
    c = first == '\'' && el_is_letter(before) ? el_take(text, size, &next) : first;
    for (; el_is_letter(c); c = el_take(text, size, &next)) {
        end = next;
    }
    return end > at || el_is_gap(first) ? end : after_first;
}

/* Returns how many words a valid text has, and writes them unless `words` is null. */
static uint32_t el_split_words(const uint8_t *text, uint32_t size, el_range *words)
{
    uint32_t count = 0, before = ' ';
    for (uint32_t at = 0; at < size;) {
        const uint32_t end = el_word_end(text, size, at, before);
        if (end > at && words) {
            words[count].start = (uint16_t)at;
            words[count].end = (uint16_t)end;
        }
        count += end > at;
        do {
            before = el_take(text, size, &at);
        } while (at < end);
    }
    return count;
}

/* Returns nonzero if that was all of the word. */
static int el_spell(const uint8_t *text, el_range word, el_letters *letters)
{
    uint32_t at = word.start, count = 0;
    letters->marked[0] = 1;
    while (at < word.end && count < EL_MAX_LETTERS) {
        letters->marked[++count] = el_take(text, word.end, &at);
    }
    letters->marked[count + 1u] = 2;
    letters->count = count;
    return at == word.end;
}

static uint32_t el_piece_row(const el_learnt *learnt, uint32_t hash)
{
    uint32_t low = 0, high = learnt->n_pieces;
    while (low < high) {
        const uint32_t middle = (low + high) / 2u;
        if (learnt->pieces[middle] == hash) {
            return middle;
        }
        if (learnt->pieces[middle] < hash) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return EL_NO_FEATURE;
}

/* Each piece is the longest that fits. A letter that starts none is passed over. */
static uint32_t el_find_pieces(const el_learnt *learnt, const el_letters *letters, uint32_t *rows)
{
    uint32_t n_found = 0, hashes[EL_MAX_LETTERS];
    for (uint32_t at = 0; at < letters->count && n_found < EL_MAX_PIECES;) {
        uint32_t hash = EL_FNV_START + (at ? EL_HASH_CONTINUATION : EL_HASH_WORD), end, row;
        for (end = at; end < letters->count; end++) {
            hashes[end] = hash = EL_FNV(hash, letters->marked[end + 1u]);
        }
        while ((row = el_piece_row(learnt, hashes[end - 1u])) == EL_NO_FEATURE && end > at + 1u) {
            end--;
        }
        if (row != EL_NO_FEATURE) {
            rows[n_found++] = row;
        }
        at = end;
    }
    return n_found;
}

static inline uint32_t el_bucket_row(uint32_t hash)
{
    return EL_PIECE_ROWS + (hash >> 12) % EL_BUCKETS;
}

/* The pieces, the first and last groups of three letters, and the form of a number in digits. */
static void el_find_features(const el_learnt *learnt, const el_letters *letters, uint32_t *rows)
{
    const uint32_t count = letters->count, *marked = letters->marked;
    uint32_t n_found = el_find_pieces(learnt, letters, rows), form = EL_FNV_START + EL_HASH_FORM;
    for (uint32_t at = 0; at < count; at++) {
        if (at < EL_FIRST_GRAMS || at + EL_LAST_GRAMS >= count) {
            const uint32_t first = EL_FNV(EL_FNV_START + EL_HASH_GRAM, marked[at]);
            const uint32_t second = EL_FNV(first, marked[at + 1u]);
            rows[n_found++] = el_bucket_row(EL_FNV(second, marked[at + 2u]));
        }
        form = EL_FNV(form, el_is_digit(marked[at + 1u]) ? (uint32_t)'0' : marked[at + 1u]);
    }
    if (el_is_digit(marked[count])) {
        rows[n_found++] = el_bucket_row(form);
    }
    if (n_found < EL_WORD_FEATURES) {
        rows[n_found] = EL_NO_FEATURE;
    }
}

EL_END_COMPACT

#endif
