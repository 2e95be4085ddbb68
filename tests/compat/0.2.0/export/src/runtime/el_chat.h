/* SPDX-License-Identifier: MIT */
/* A turn of a conversation, from a template that edgellm/tokenizer/chat.py has compiled.
 *
 * Each of `turns` lists parts as (value << 2 | kind). The text between two control tokens is
 * encoded as one, because a template's own text can merge with a message.
 */
#ifndef EL_CHAT_H
#define EL_CHAT_H

#include "el_text_encode.h"

EL_BEGIN_COMPACT

enum { EL_TURN_FIRST, EL_TURN_FIRST_WITH_SYSTEM, EL_TURN_NEXT };

/* The value is a token, a string, or for a message the ends to trim. */
enum { EL_PART_TOKEN, EL_PART_STRING, EL_PART_SYSTEM, EL_PART_USER };
enum { EL_TRIM_START = 1, EL_TRIM_END = 2 };

#define EL_CHAT_SPANS 5 /* two messages, and the strings around them */

/* What Python's str.strip, and so Jinja's trim, removes. */
static int el_chat_is_space(uint32_t c)
{
    return c - 0x09 < 5 || c - 0x1C < 5 || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           c - 0x2000 < 11 || c - 0x2028 < 2 || c == 0x202F || c == 0x205F || c == 0x3000;
}

static el_string el_chat_trim(el_string text, uint32_t ends)
{
    uint32_t start = 0;
    uint32_t end = 0;
    uint32_t at = 0;
    while (at < text.size) {
        if (!el_chat_is_space(el_utf8_read(text.bytes + at, &at))) {
            end = at;
        } else if (end == 0 && (ends & EL_TRIM_START) != 0) {
            start = at;
        }
    }
    if ((ends & EL_TRIM_END) != 0) {
        text.size = end > start ? end : start;
    }
    text.bytes += start;
    text.size -= start;
    return text;
}

/* Encodes a user's message and the prompt for the reply. A turn that is not the `first` begins
 * by closing the reply before it. `system` is null, or a C string for the first turn. */
static int el_encode_turn(el_encoder *encoder, int first, const char *system, const char *message,
                          size_t message_size)
{
    const el_tokenizer *tables = encoder->bpe.tables;
    const el_column *parts = &tables->turns[first ? EL_TURN_FIRST : EL_TURN_NEXT];
    el_string messages[2] = {{NULL, 0}, {NULL, 0}};
    el_string spans[EL_CHAT_SPANS];
    uint32_t n_spans = 0;
    uint32_t size = 0;
    uint32_t i;
    int opens = first;
    if (system != NULL) {
        parts = &tables->turns[EL_TURN_FIRST_WITH_SYSTEM];
        if (!first || parts->count == 0) {
            return first ? EDGELLM_ERROR_UNSUPPORTED : EDGELLM_ERROR_ARGUMENT;
        }
        if (!el_text_accept(&messages[0], system, el_text_length(system))) {
            return EDGELLM_ERROR_TEXT;
        }
    }
    if (!el_text_accept(&messages[1], message, message_size)) {
        return EDGELLM_ERROR_TEXT;
    }
    for (i = 0; i < parts->count; i++) {
        uint32_t part = el_column_at(tables, parts, i);
        uint32_t kind = part & 3u;
        uint32_t value = part >> 2;
        if (kind == EL_PART_TOKEN) {
            el_encode(encoder, spans, size, opens);
            el_bpe_add_token(&encoder->bpe, value);
            n_spans = size = 0;
            opens = 0;
        } else {
            spans[n_spans] = kind == EL_PART_STRING
                                 ? el_text_string(tables, value)
                                 : el_chat_trim(messages[kind - EL_PART_SYSTEM], value);
            size += spans[n_spans++].size;
        }
    }
    el_encode(encoder, spans, size, opens);
    return el_encoder_result(encoder);
}

EL_END_COMPACT

#endif
