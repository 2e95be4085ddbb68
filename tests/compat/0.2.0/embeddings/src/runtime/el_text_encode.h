/* SPDX-License-Identifier: MIT */
/* Text to tokens, in the order of the `tokenizers` library: find the raw added tokens, normalise
 * what lies between them, find the normalised added tokens, split into words, and merge.
 *
 * Control tokens are in no table that this searches, so no text can become one.
 */
#ifndef EL_TEXT_ENCODE_H
#define EL_TEXT_ENCODE_H

#include "el_bpe.h"
#include "el_text_split.h"
#include "el_word_pieces.h"

EL_BEGIN_COMPACT

typedef struct {
    el_scanner scanner;
    el_bpe bpe;
} el_encoder;

/* An added token in the text, or an empty match at the text's end. */
typedef struct {
    uint32_t start;
    uint32_t end;
    uint32_t token;
} el_match;

/* `work` is aligned to 4 bytes, and has 7 for each byte of the window, and a cluster under NFC. */
static void el_encoder_init(el_encoder *encoder, const el_tokenizer *tables, void *work,
                            uint32_t *tokens, size_t capacity)
{
    el_bpe *bpe = &encoder->bpe;
    encoder->scanner.tables = bpe->tables = tables;
    encoder->scanner.cluster.characters = (uint32_t *)work;
    encoder->scanner.overflowed = 0;
    bpe->ranks = (uint32_t *)work + (EL_TEXT_HAS(EL_TEXT_NFC) ? EL_CLUSTER_LIMIT : 0);
    bpe->sizes = (uint16_t *)(bpe->ranks + tables->window_size);
    bpe->bytes = (uint8_t *)(bpe->sizes + tables->window_size);
    bpe->tokens = tokens;
    bpe->capacity = capacity < 0x7FFFFFFFu ? (uint32_t)capacity : 0x7FFFFFFFu;
    bpe->count = bpe->settled = bpe->filled = bpe->fresh = 0;
    bpe->after_unknown = 0;
    bpe->error = EDGELLM_OK;
}

/* How many tokens there are, or the first error. */
static int el_encoder_result(const el_encoder *encoder)
{
    if (encoder->scanner.overflowed) {
        return EDGELLM_ERROR_TEXT;
    }
    return encoder->bpe.error != EDGELLM_OK ? encoder->bpe.error : (int)encoder->bpe.count;
}

/* Makes a span of a caller's text, if that is UTF-8 of a size that the scanner can take. */
static int el_text_accept(el_string *span, const char *text, size_t size)
{
    span->bytes = (const uint8_t *)text;
    span->size = (uint32_t)size;
    return size < EL_TEXT_MAX_SIZE && el_utf8_is_valid(span->bytes, span->size);
}

static uint32_t el_match_read(el_scanner *scanner, int normalised, uint32_t *at)
{
    return normalised ? el_read(scanner, at) : el_read_raw(scanner, at);
}

/* The leftmost, longest added token from `at`: a cursor if `normalised`, and else an offset. */
static el_match el_match_added(el_scanner *scanner, int normalised, uint32_t at)
{
    const el_tokenizer *tables = scanner->tables;
    const el_column *list = &tables->added[normalised];
    el_match match;
    uint32_t next = at;
    uint32_t first;
    while (EL_TEXT_HAS(EL_TEXT_ADDED) && list->count > 0 &&
           (first = el_match_read(scanner, normalised, &next)) != EL_TEXT_END) {
        uint32_t i;
        for (i = 0; i < list->count; i += 2) {
            el_string pattern = el_text_string(tables, el_column_at(tables, list, i));
            uint32_t done = 0;
            int same = el_utf8_read(pattern.bytes, &done) == first;
            match.end = next;
            while (same && done < pattern.size) {
                same = el_utf8_read(pattern.bytes + done, &done) ==
                       el_match_read(scanner, normalised, &match.end);
            }
            if (same) {
                match.start = at;
                match.token = el_column_at(tables, list, i + 1);
                return match;
            }
        }
        at = next;
    }
    match.start = match.end = normalised ? scanner->stop : scanner->end;
    match.token = EL_TEXT_NONE;
    return match;
}

/* Encodes from `cursor` to the scanner's stop, where there are no added tokens. */
static void el_encode_words(el_encoder *encoder, uint32_t cursor, int opens)
{
    const int splits = EL_SPLIT_HAS_PATTERN;
    el_scanner *scanner = &encoder->scanner;
    el_bpe *bpe = &encoder->bpe;
    uint32_t word_end = cursor;
    int prefix = EL_TEXT_HAS(EL_TEXT_PREFIX) && (opens || !EL_TEXT_HAS(EL_TEXT_PREFIX_FIRST));
    if (EL_TEXT_HAS(EL_TEXT_WORD_PIECES)) {
        while (cursor < scanner->stop && bpe->error == EDGELLM_OK) {
            el_pieces_add(bpe, el_read(scanner, &cursor));
        }
        el_pieces_end_word(bpe);
        return;
    }
    while (cursor < scanner->stop && bpe->error == EDGELLM_OK) {
        uint32_t character;
        if (splits && cursor == word_end) {
            el_bpe_end_word(bpe);
            word_end = el_split_word(scanner, cursor);
        }
        character = el_read(scanner, &cursor);
        if (prefix && !(EL_TEXT_HAS(EL_TEXT_PREFIX_ONCE) && character == ' ')) {
            el_bpe_add_character(bpe, ' ');
        }
        prefix = 0;
        if (EL_TEXT_HAS(EL_TEXT_SPLIT_SPACES) && character == ' ') {
            el_bpe_end_word(bpe);
        }
        el_bpe_add_character(bpe, character);
    }
    el_bpe_end_word(bpe);
}

/* Encodes the bytes between two raw added tokens. */
static void el_encode_normalised(el_encoder *encoder, uint32_t start, uint32_t end, int opens)
{
    el_scanner *scanner = &encoder->scanner;
    el_match match;
    if (EL_TEXT_HAS(EL_TEXT_SQUEEZE)) {
        while (start < end && *el_scanner_bytes(scanner, start) == ' ') {
            start++;
        }
        while (start < end && *el_scanner_bytes(scanner, end - 1) == ' ') {
            end--;
        }
    }
    for (match.end = start << EL_CURSOR_BITS; encoder->bpe.error == EDGELLM_OK;) {
        uint32_t cursor = match.end;
        el_scanner_limit(scanner, end);
        match = el_match_added(scanner, 1, cursor);
        scanner->stop = match.start;
        el_encode_words(encoder, cursor, opens && cursor == 0);
        if (match.token == EL_TEXT_NONE) {
            return;
        }
        el_bpe_add_token(&encoder->bpe, match.token);
    }
}

/* Appends the tokens of `size` bytes that lie in `spans`. `opens`: no markup comes before them. */
static void el_encode(el_encoder *encoder, const el_string *spans, uint32_t size, int opens)
{
    el_match match;
    encoder->scanner.spans = spans;
    for (match.end = 0; encoder->bpe.error == EDGELLM_OK;) {
        uint32_t offset = match.end;
        el_scanner_limit(&encoder->scanner, size);
        match = el_match_added(&encoder->scanner, 0, offset);
        el_encode_normalised(encoder, offset, match.start, opens);
        if (match.token == EL_TEXT_NONE) {
            return;
        }
        el_bpe_add_token(&encoder->bpe, match.token);
    }
}

/* Encodes a caller's text, after the start token if `start` is set and the tokenizer has one. */
static int el_encode_text(el_encoder *encoder, const char *text, size_t size, int start)
{
    el_string span;
    if (!el_text_accept(&span, text, size)) {
        return EDGELLM_ERROR_TEXT;
    }
    if (start && encoder->bpe.tables->start_token != EL_TEXT_NONE) {
        el_bpe_add_token(&encoder->bpe, encoder->bpe.tables->start_token);
    }
    el_encode(encoder, &span, span.size, 1);
    return el_encoder_result(encoder);
}

EL_END_COMPACT

#endif
