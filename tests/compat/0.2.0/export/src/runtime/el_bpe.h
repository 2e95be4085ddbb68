/* SPDX-License-Identifier: MIT */
/* Byte-pair encoding of words of any length, in linear time and a window of fixed size.
 *
 * A row of tokens is the encoding of its text exactly when every two neighbours are the encoding
 * of theirs. So a long word is encoded `step_size` bytes at a time, together with the last token
 * so far. If that token comes out again, the join is right. If not, the window takes back one more
 * token and tries again.
 */
#ifndef EL_BPE_H
#define EL_BPE_H

#include "el_text_tables.h"
#include "el_utf8.h"

EL_BEGIN_COMPACT

typedef struct {
    const el_tokenizer *tables;
    uint32_t *tokens; /* the result */
    uint32_t capacity;
    uint32_t count;
    uint32_t settled; /* the tokens before this one belong to finished words */
    uint8_t *bytes;   /* the window: text that has no tokens yet */
    uint16_t *sizes;  /* at the first byte of each symbol: its size, */
    uint32_t *ranks;  /* and the rank of merging it with the next */
    uint32_t filled;
    uint32_t fresh;   /* bytes added since the window was last encoded */
    int after_unknown;
    int error;        /* the first one; later calls do nothing */
} el_bpe;

static void el_bpe_emit(el_bpe *bpe, uint32_t token)
{
    if (bpe->count < bpe->capacity) {
        bpe->tokens[bpe->count++] = token;
    } else if (bpe->error == EDGELLM_OK) {
        bpe->error = EDGELLM_ERROR_FULL;
    }
}

/* Only one of a token's merges can ever apply, and `splits` says which. */
static void el_bpe_rank(el_bpe *bpe, uint32_t at)
{
    const el_tokenizer *tables = bpe->tables;
    uint32_t left = bpe->sizes[at];
    uint32_t token = EL_TEXT_NONE;
    if (at + left < bpe->filled) {
        token = el_text_find(tables, bpe->bytes + at, left + bpe->sizes[at + left]);
    }
    bpe->ranks[at] = token != EL_TEXT_NONE && el_column_at(tables, &tables->splits, token) == left
                         ? el_column_at(tables, &tables->ranks, token)
                         : EL_TEXT_NONE;
}

/* Merges the window's best pair, the leftmost among equals, until none is left. */
static void el_bpe_merge(el_bpe *bpe)
{
    uint16_t *sizes = bpe->sizes;
    uint32_t at;
    for (at = 0; at < bpe->filled; at += sizes[at]) {
        sizes[at] = (uint16_t)(EL_TEXT_HAS(EL_TEXT_BYTE_LEVEL) ? 1 : el_utf8_size(bpe->bytes[at]));
    }
    for (at = 0; at < bpe->filled; at += sizes[at]) {
        el_bpe_rank(bpe, at);
    }
    for (;;) {
        uint32_t best = 0;
        uint32_t before_best = 0;
        uint32_t previous = 0;
        for (at = 0; at < bpe->filled; previous = at, at += sizes[at]) {
            if (bpe->ranks[at] < bpe->ranks[best]) {
                best = at;
                before_best = previous;
            }
        }
        if (bpe->ranks[best] == EL_TEXT_NONE) {
            return;
        }
        sizes[best] = (uint16_t)(sizes[best] + sizes[best + sizes[best]]);
        el_bpe_rank(bpe, best);
        el_bpe_rank(bpe, before_best);
    }
}

/* Puts bytes into the window at `at`, or reports that it has no room. */
static int el_bpe_insert(el_bpe *bpe, uint32_t at, const uint8_t *bytes, uint32_t size)
{
    uint32_t i = bpe->filled + size;
    if (i > bpe->tables->window_size) {
        bpe->error = bpe->count == bpe->capacity ? EDGELLM_ERROR_FULL : EDGELLM_ERROR_TEXT;
        return 0;
    }
    bpe->filled = i;
    while (i-- > at) {
        bpe->bytes[i] = i >= at + size ? bpe->bytes[i - size] : bytes[i - at];
    }
    return 1;
}

/* Turns the window into tokens. What `tokens` has no room for stays, since it may yet merge. */
static void el_bpe_flush(el_bpe *bpe)
{
    el_string last = {NULL, 0};
    uint32_t at;
    uint32_t i;
    do {
        if (bpe->count > bpe->settled) {
            last = el_text_string(bpe->tables, bpe->tokens[bpe->count - 1]);
            if (!el_bpe_insert(bpe, 0, last.bytes, last.size)) {
                return;
            }
            bpe->count--;
        }
        el_bpe_merge(bpe);
    } while (bpe->count > bpe->settled && bpe->sizes[0] != last.size);
    for (at = 0; at < bpe->filled && bpe->count < bpe->capacity; at += bpe->sizes[at]) {
        el_bpe_emit(bpe, el_text_find(bpe->tables, bpe->bytes + at, bpe->sizes[at]));
    }
    bpe->filled -= at;
    bpe->fresh = 0;
    for (i = 0; i < bpe->filled; i++) {
        bpe->bytes[i] = bpe->bytes[at + i];
    }
}

static void el_bpe_end_word(el_bpe *bpe)
{
    if (bpe->filled > 0 && bpe->error == EDGELLM_OK) {
        uint32_t whole = EL_TEXT_NONE;
        if (EL_TEXT_HAS(EL_TEXT_WHOLE_WORDS) && bpe->count == bpe->settled) {
            whole = el_text_find(bpe->tables, bpe->bytes, bpe->filled);
        }
        if (whole != EL_TEXT_NONE) {
            el_bpe_emit(bpe, whole);
        } else {
            el_bpe_flush(bpe);
            if (bpe->filled > 0 && bpe->error == EDGELLM_OK) {
                bpe->error = EDGELLM_ERROR_FULL;
            }
        }
    }
    bpe->filled = bpe->fresh = 0;
    bpe->settled = bpe->count;
    bpe->after_unknown = 0;
}

/* Ends the word, and adds a token that never merges. */
static void el_bpe_add_token(el_bpe *bpe, uint32_t token)
{
    el_bpe_end_word(bpe);
    el_bpe_emit(bpe, token);
    bpe->settled = bpe->count;
}

/* Adds what merging starts from: a byte or a character. */
static void el_bpe_add_symbol(el_bpe *bpe, const uint8_t *bytes, uint32_t size)
{
    const el_tokenizer *tables = bpe->tables;
    uint32_t i;
    if (el_text_find(tables, bytes, size) != EL_TEXT_NONE) {
        if (bpe->fresh >= tables->step_size) {
            el_bpe_flush(bpe);
        }
        if (bpe->error == EDGELLM_OK && el_bpe_insert(bpe, bpe->filled, bytes, size)) {
            bpe->fresh += size;
        }
        bpe->after_unknown = 0;
    } else if (EL_TEXT_HAS(EL_TEXT_BYTE_FALLBACK)) {
        for (i = 0; i < size; i++) {
            el_bpe_add_token(bpe, el_column_at(tables, &tables->byte_tokens, bytes[i]));
        }
    } else if (EL_TEXT_HAS(EL_TEXT_UNKNOWN) && !bpe->after_unknown) {
        el_bpe_add_token(bpe, tables->unknown_token);
        bpe->after_unknown = EL_TEXT_HAS(EL_TEXT_FUSE_UNKNOWN);
    }
}

static void el_bpe_add_character(el_bpe *bpe, uint32_t character)
{
    uint8_t bytes[4];
    uint32_t size = el_utf8_write(bytes, character);
    uint32_t symbol_size = EL_TEXT_HAS(EL_TEXT_BYTE_LEVEL) ? 1 : size;
    uint32_t at;
    for (at = 0; at < size && bpe->error == EDGELLM_OK; at += symbol_size) {
        el_bpe_add_symbol(bpe, bytes + at, symbol_size);
    }
}

EL_END_COMPACT

#endif
