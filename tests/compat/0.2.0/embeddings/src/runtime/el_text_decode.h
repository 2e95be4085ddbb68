/* SPDX-License-Identifier: MIT */
/* Tokens to a stream of whole UTF-8 characters, which ends before the first stop string.
 *
 * Bytes that form no character become U+FFFD, as in Python. Text that may be the beginning of a
 * stop string is held back until that is known.
 */
#ifndef EL_TEXT_DECODE_H
#define EL_TEXT_DECODE_H

#include "el_text_tables.h"
#include "el_utf8.h"

EL_BEGIN_COMPACT

typedef struct {
    const el_tokenizer *tables;
    const char *const *stops; /* null, or a list that ends with null */
    edgellm_text_callback callback;
    void *user;
    int opening;              /* the next token opens a text */
    int ended;                /* by a stop string or the callback */
    uint32_t whole;           /* bytes of whole characters in `held`, */
    uint32_t partial;         /* and of an unfinished one after them */
    uint8_t held[EDGELLM_MAX_STOP_SIZE + 8];
} el_decoder;

static int el_decoder_init(el_decoder *decoder, const el_tokenizer *tables, int opening,
                           const char *const *stops, edgellm_text_callback callback, void *user)
{
    decoder->tables = tables;
    decoder->stops = stops;
    decoder->callback = callback;
    decoder->user = user;
    decoder->opening = opening;
    decoder->ended = 0;
    decoder->whole = decoder->partial = 0;
    for (; stops != NULL && *stops != NULL; stops++) {
        uint32_t size = el_text_length(*stops);
        if (size == 0 || size > EDGELLM_MAX_STOP_SIZE ||
            !el_utf8_is_valid((const uint8_t *)*stops, size)) {
            return EDGELLM_ERROR_ARGUMENT;
        }
    }
    return callback != NULL ? EDGELLM_OK : EDGELLM_ERROR_ARGUMENT;
}

/* Where the longest end of the held text begins that is a stop string or, unless `complete`, the
 * beginning of one. */
static uint32_t el_decoder_find_stop(const el_decoder *decoder, int complete)
{
    uint32_t start;
    for (start = 0; start < decoder->whole; start++) {
        const char *const *stop;
        for (stop = decoder->stops; stop != NULL && *stop != NULL; stop++) {
            const uint8_t *expected = (const uint8_t *)*stop;
            uint32_t at = start;
            while (at < decoder->whole && *expected != 0 && *expected == decoder->held[at]) {
                expected++;
                at++;
            }
            if (at == decoder->whole && (!complete || *expected == 0)) {
                return start;
            }
        }
    }
    return start;
}

/* Hands the first `size` held bytes to the callback. */
static void el_decoder_release(el_decoder *decoder, uint32_t size)
{
    uint32_t i;
    if (size == 0 || decoder->ended) {
        return;
    }
    decoder->ended = decoder->callback(decoder->user, (const char *)decoder->held, size) != 0;
    decoder->whole -= size;
    for (i = 0; i < decoder->whole + decoder->partial; i++) {
        decoder->held[i] = decoder->held[size + i];
    }
}

/* Counts the partial bytes as a character, or U+FFFD in their place. */
static void el_decoder_accept(el_decoder *decoder, int valid)
{
    uint32_t stop;
    decoder->whole += valid ? decoder->partial
                            : el_utf8_write(decoder->held + decoder->whole, 0xFFFD);
    decoder->partial = 0;
    stop = el_decoder_find_stop(decoder, 1);
    if (stop < decoder->whole) {
        el_decoder_release(decoder, stop);
        decoder->ended = 1;
    } else if (decoder->whole > EDGELLM_MAX_STOP_SIZE) {
        el_decoder_release(decoder, el_decoder_find_stop(decoder, 0));
    }
}

/* Returns nonzero once the text has ended. The id of a spare embedding row has no text. */
static int el_decoder_push(el_decoder *decoder, uint32_t token)
{
    el_string text = {NULL, 0};
    uint32_t at = 0;
    if (token < decoder->tables->n_tokens) {
        text = el_text_string(decoder->tables, token);
    }
    if (EL_TEXT_HAS(EL_TEXT_DROP_SPACE)) {
        at = decoder->opening && text.size > 0 && text.bytes[0] == ' ';
        decoder->opening = token == decoder->tables->start_token;
    }
    while (at < text.size && !decoder->ended) {
        uint8_t *character = decoder->held + decoder->whole;
        uint32_t size;
        if (decoder->partial > 0 &&
            !el_utf8_continues(character[0], decoder->partial, text.bytes[at])) {
            el_decoder_accept(decoder, 0);
            continue;
        }
        character[decoder->partial++] = text.bytes[at++];
        size = el_utf8_size(character[0]);
        if (decoder->partial >= size) {
            el_decoder_accept(decoder, size != 0);
        }
    }
    el_decoder_release(decoder, el_decoder_find_stop(decoder, 0));
    return decoder->ended;
}

/* After the last token: releases whatever is held. */
static void el_decoder_finish(el_decoder *decoder)
{
    if (decoder->partial > 0 && !decoder->ended) {
        el_decoder_accept(decoder, 0);
    }
    el_decoder_release(decoder, decoder->whole);
}

EL_END_COMPACT

#endif
