/* SPDX-License-Identifier: MIT */
/* Cuts text into words, as the regular expressions in edgellm/tokenizer/description.py do.
 *
 * `classes` gives each character one of the values below. GPT-2's table has no EL_CLASS_NEWLINE,
 * and only a tokenizer that isolates digits first, as SmolLM2 does, has EL_CLASS_DIGIT.
 * Qwen 3.5's counts combining marks as letters. Only the patterns that look at case have the last
 * three classes, and their EL_CLASS_LETTER is a letter without case.
 */
#ifndef EL_TEXT_SPLIT_H
#define EL_TEXT_SPLIT_H

#include "el_text_scanner.h"

EL_BEGIN_COMPACT

enum {
    EL_CLASS_OTHER,
    EL_CLASS_LETTER,
    EL_CLASS_NUMBER,
    EL_CLASS_SPACE,
    EL_CLASS_NEWLINE,
    EL_CLASS_DIGIT,
    EL_CLASS_END,
    EL_CLASS_UPPER,
    EL_CLASS_LOWER,
    EL_CLASS_MARK
};

#define EL_SPLIT_HAS_CASE EL_TEXT_HAS(EL_TEXT_SPLIT_O200K | EL_TEXT_SPLIT_TEKKEN)
#define EL_SPLIT_HAS_PATTERN (EL_SPLIT_HAS_CASE || EL_TEXT_HAS(EL_TEXT_SPLIT_GPT2 | \
    EL_TEXT_SPLIT_LLAMA3 | EL_TEXT_SPLIT_QWEN | EL_TEXT_SPLIT_QWEN35))

/* Sets of classes. A letter without case, or a mark, may stand for a capital or a small letter. */
#define EL_CLASSES_CASELESS (1u << EL_CLASS_LETTER | 1u << EL_CLASS_MARK)
#define EL_CLASSES_UPPER (EL_CLASSES_CASELESS | 1u << EL_CLASS_UPPER)
#define EL_CLASSES_LOWER (EL_CLASSES_CASELESS | 1u << EL_CLASS_LOWER)
#define EL_CLASSES_SIGN (1u << EL_CLASS_OTHER | 1u << EL_CLASS_MARK)

static uint32_t el_split_class(const el_scanner *scanner, uint32_t character)
{
    const uint32_t bits = EL_SPLIT_HAS_CASE ? 4u : 3u;
    return el_column_property(scanner->tables, &scanner->tables->classes, bits, character);
}

/* The cursor after at most `limit` characters of one class. */
static uint32_t el_split_run(el_scanner *scanner, uint32_t cursor, uint32_t wanted, uint32_t limit)
{
    uint32_t next = cursor;
    while (limit-- > 0 && el_split_class(scanner, el_read(scanner, &next)) == wanted) {
        cursor = next;
    }
    return cursor;
}

static uint32_t el_split_read_folded(el_scanner *scanner, uint32_t *cursor)
{
    uint32_t character = el_read(scanner, cursor);
    if (EL_TEXT_HAS(EL_TEXT_SPLIT_GPT2)) {
        return character;
    }
    if (character == 0x17F) { /* the long s */
        return 's';
    }
    return character - 'A' < 26 ? character - 'A' + 'a' : character;
}

/* After an apostrophe: the end of s, t, m, d, re, ve or ll, or else 0. */
static uint32_t el_split_contraction(el_scanner *scanner, uint32_t cursor)
{
    uint32_t first = el_split_read_folded(scanner, &cursor);
    uint32_t second;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') {
        return cursor;
    }
    second = el_split_read_folded(scanner, &cursor);
    if (((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l')) {
        return cursor;
    }
    return 0;
}

/* White space runs to its last newline, or else leaves its last character to the next word. */
static uint32_t el_split_spaces(el_scanner *scanner, uint32_t start)
{
    uint32_t last = start;
    uint32_t end = start;
    uint32_t next = start;
    uint32_t line_end = 0;
    uint32_t kind;
    while ((kind = el_split_class(scanner, el_read(scanner, &next))) == EL_CLASS_SPACE ||
           kind == EL_CLASS_NEWLINE) {
        last = end;
        end = next;
        line_end = kind == EL_CLASS_NEWLINE ? end : line_end;
    }
    if (line_end != 0) {
        return line_end;
    }
    return last == start || kind == EL_CLASS_DIGIT || kind == EL_CLASS_END ? end : last;
}

/* The cursor after a run of characters that are in a set of classes. */
static uint32_t el_split_among(el_scanner *scanner, uint32_t cursor, uint32_t classes)
{
    uint32_t next = cursor;
    while (classes >> el_split_class(scanner, el_read(scanner, &next)) & 1u) {
        cursor = next;
    }
    return cursor;
}

/* The end of some capitals and then at least one small letter, or else 0. */
static uint32_t el_split_ending_small(el_scanner *scanner, uint32_t cursor)
{
    uint32_t after_caseless = 0;
    uint32_t kind;
    while (EL_CLASSES_UPPER >> (kind = el_split_class(scanner, el_read(scanner, &cursor))) & 1u) {
        after_caseless = kind == EL_CLASS_UPPER ? after_caseless : cursor;
    }
    return kind == EL_CLASS_LOWER ? el_split_among(scanner, cursor, EL_CLASSES_LOWER)
                                  : after_caseless;
}

static uint32_t el_split_cased_word(el_scanner *scanner, uint32_t start)
{
    uint32_t cursor = start;
    const uint32_t first = el_read(scanner, &cursor), kind = el_split_class(scanner, first);
    const int leads = (EL_CLASSES_SIGN | 1u << EL_CLASS_SPACE) >> kind & 1u;
    const uint32_t letters = leads ? cursor : start;
    uint32_t end = el_split_ending_small(scanner, letters);
    if (end == 0) {
        end = kind == EL_CLASS_MARK ? cursor : el_split_among(scanner, letters, EL_CLASSES_UPPER);
    }
    if (end != letters || kind == EL_CLASS_MARK) {
        cursor = end;
        if (EL_TEXT_HAS(EL_TEXT_SPLIT_O200K) && el_read(scanner, &cursor) == '\'') {
            cursor = el_split_contraction(scanner, cursor);
            return cursor != 0 ? cursor : end;
        }
        return end;
    }
    if (kind == EL_CLASS_NUMBER) {
        return el_split_run(scanner, cursor, kind, EL_TEXT_HAS(EL_TEXT_SPLIT_O200K) ? 2 : 0);
    }
    cursor = first == ' ' ? cursor : start;
    if ((end = el_split_among(scanner, cursor, EL_CLASSES_SIGN)) == cursor) {
        return el_split_spaces(scanner, start);
    }
    for (cursor = end;; end = cursor) {
        const uint32_t next = el_read(scanner, &cursor);
        if (next != '\r' && next != '\n' && next != '/') {
            return end;
        }
    }
}

static uint32_t el_split_plain_word(el_scanner *scanner, uint32_t start)
{
    uint32_t cursor = start;
    uint32_t first = el_read(scanner, &cursor);
    uint32_t kind = el_split_class(scanner, first);
    uint32_t ahead = cursor;
    uint32_t next = el_split_class(scanner, el_read(scanner, &ahead));
    uint32_t end = first == '\'' ? el_split_contraction(scanner, cursor) : 0;
    if (end != 0) {
        return end;
    }
    if (EL_TEXT_HAS(EL_TEXT_SPLIT_GPT2)) {
        if (first == ' ' && next < EL_CLASS_SPACE) {
            kind = next;
        }
    } else if (kind == EL_CLASS_NUMBER) {
        return el_split_run(scanner, cursor, kind, EL_TEXT_HAS(EL_TEXT_SPLIT_LLAMA3) ? 2 : 0);
    } else if (next == EL_CLASS_LETTER && kind != EL_CLASS_NEWLINE) {
        kind = next;
    } else if (kind == EL_CLASS_OTHER || (first == ' ' && next == EL_CLASS_OTHER)) {
        cursor = el_split_run(scanner, cursor, EL_CLASS_OTHER, EL_TEXT_NONE);
        return el_split_run(scanner, cursor, EL_CLASS_NEWLINE, EL_TEXT_NONE);
    }
    if (kind < EL_CLASS_SPACE) {
        return el_split_run(scanner, cursor, kind, EL_TEXT_NONE);
    }
    return kind == EL_CLASS_DIGIT ? cursor : el_split_spaces(scanner, start);
}

/* The end of the word that begins at `start`. */
static uint32_t el_split_word(el_scanner *scanner, uint32_t start)
{
    return EL_SPLIT_HAS_CASE ? el_split_cased_word(scanner, start)
                             : el_split_plain_word(scanner, start);
}

EL_END_COMPACT

#endif
