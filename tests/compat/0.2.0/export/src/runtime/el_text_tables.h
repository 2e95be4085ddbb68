/* SPDX-License-Identifier: MIT */
/* A tokenizer's tables, as edgellm/tokenizer/tables.py writes them.
 *
 * An export defines EL_TEXT_FEATURES as the tables' `features`, so that the compiler drops
 * the code of every other feature.
 */
#ifndef EL_TEXT_TABLES_H
#define EL_TEXT_TABLES_H

#include "el_compact.h"
#include "el_config.h"

EL_BEGIN_COMPACT

enum {
    EL_TEXT_BYTE_LEVEL = 1 << 0,     /* merging starts from bytes, not from characters */
    EL_TEXT_SPLIT_GPT2 = 1 << 1,     /* the patterns of el_text_split.h, with three more below */
    EL_TEXT_SPLIT_LLAMA3 = 1 << 2,
    EL_TEXT_SPLIT_QWEN = 1 << 3,
    EL_TEXT_SPLIT_SPACES = 1 << 4,   /* each space begins a word */
    EL_TEXT_WHOLE_WORDS = 1 << 5,    /* a word that is a token is taken without merging */
    EL_TEXT_BYTE_FALLBACK = 1 << 6,  /* a character that is no token becomes byte tokens, */
    EL_TEXT_UNKNOWN = 1 << 7,        /* or the unknown token, or else is left out */
    EL_TEXT_FUSE_UNKNOWN = 1 << 8,   /* a run of unknown tokens becomes one */
    EL_TEXT_NFC = 1 << 9,
    EL_TEXT_SQUEEZE = 1 << 10,       /* outer spaces go, and a run of spaces becomes one */
    EL_TEXT_SPACE_MARK = 1 << 11,    /* U+2581 is a space */
    EL_TEXT_PREFIX = 1 << 12,        /* a space goes before each stretch of text, */
    EL_TEXT_PREFIX_ONCE = 1 << 13,   /* unless it starts with one, */
    EL_TEXT_PREFIX_FIRST = 1 << 14,  /* or unless something comes before it */
    EL_TEXT_DROP_SPACE = 1 << 15,    /* decoding drops the space that opens a text */
    EL_TEXT_ADDED = 1 << 16,         /* some tokens are matched whole, before any splitting */
    EL_TEXT_CHAT = 1 << 17,
    EL_TEXT_SPLIT_QWEN35 = 1 << 18,
    EL_TEXT_SPLIT_O200K = 1 << 19,
    EL_TEXT_SPLIT_TEKKEN = 1 << 20,
    EL_TEXT_WORD_PIECES = 1 << 21    /* el_word_pieces.h takes the place of splitting and merging */
};

#define EL_TEXT_HAS(features) (((EL_TEXT_FEATURES) & (features)) != 0)
#define EL_TEXT_NONE 0xFFFFFFFFu

/* `count` little-endian numbers. The low three bits of `place` give their width in bytes, and the
 * rest their offset from the tables' start. Width 0 counts upwards from that "offset". */
typedef struct {
    uint32_t place;
    uint32_t count;
} el_column;

typedef struct {
    uint32_t features;
    uint32_t n_tokens;
    uint32_t start_token;     /* or EL_TEXT_NONE */
    uint32_t unknown_token;
    uint32_t step_size;       /* see el_bpe.h */
    uint32_t window_size;
    el_column text;           /* all strings; string i is what token i decodes to */
    el_column offsets;        /* where each string starts, and then where the last one ends */
    el_column sorted;         /* the tokens that text can reach, ordered by their strings */
    el_column splits;         /* per token, the size of its merge's left half; 0 without one */
    el_column ranks;          /* per token; the lowest merges first */
    el_column byte_tokens;
    el_column added[2];       /* (string, token) pairs, longest first: raw, then normalised */
    el_column classes;        /* see el_text_split.h */
    el_column marks;          /* see el_nfc.h for these six */
    el_column decomposed;
    el_column decompositions;
    el_column firsts;
    el_column seconds;
    el_column composites;
    el_column turns[3];       /* see el_chat.h */
} el_tokenizer;

typedef struct {
    const uint8_t *bytes;
    uint32_t size;
} el_string;

static uint32_t el_column_at(const el_tokenizer *tables, const el_column *column, uint32_t index)
{
    uint32_t width = column->place & 7u;
    uint32_t offset = column->place >> 3;
    uint32_t value = 0;
    const uint8_t *entry;
    if (width == 0) {
        return offset + index;
    }
    entry = (const uint8_t *)tables + offset + index * width;
    while (width-- > 0) {
        value = value << 8 | entry[width];
    }
    return value;
}

/* How many entries of an ascending column are at most `key`. */
static uint32_t el_column_rank(const el_tokenizer *tables, const el_column *column, uint32_t key)
{
    uint32_t low = 0;
    uint32_t high = column->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (el_column_at(tables, column, middle) <= key) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* A character's property, from entries of (a range's first character << bits | property). */
static uint32_t el_column_property(const el_tokenizer *tables, const el_column *column,
                                   uint32_t bits, uint32_t character)
{
    uint32_t mask = (1u << bits) - 1;
    uint32_t rank = el_column_rank(tables, column, character << bits | mask);
    return el_column_at(tables, column, rank - 1) & mask;
}

static el_string el_text_string(const el_tokenizer *tables, uint32_t index)
{
    uint32_t start = el_column_at(tables, &tables->offsets, index);
    el_string string;
    string.bytes = (const uint8_t *)tables + (tables->text.place >> 3) + start;
    string.size = el_column_at(tables, &tables->offsets, index + 1) - start;
    return string;
}

/* The token that these bytes spell, or EL_TEXT_NONE. Control tokens are never found. */
static uint32_t el_text_find(const el_tokenizer *tables, const uint8_t *bytes, uint32_t size)
{
    uint32_t low = 0;
    uint32_t high = tables->sorted.count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        uint32_t token = el_column_at(tables, &tables->sorted, middle);
        el_string string = el_text_string(tables, token);
        uint32_t same = 0;
        while (same < size && same < string.size && bytes[same] == string.bytes[same]) {
            same++;
        }
        if (same == size && same == string.size) {
            return token;
        }
        if (same == string.size || (same < size && string.bytes[same] < bytes[same])) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return EL_TEXT_NONE;
}

EL_END_COMPACT

#endif
