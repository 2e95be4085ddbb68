/* SPDX-License-Identifier: MIT */
/* The library's chat functions. */
#ifndef EL_TURNS_H
#define EL_TURNS_H

#include "el_chat.h"
#include "el_text.h"

EL_BEGIN_COMPACT

int EL_API(encode_turn)(el_context *ctx, int first, const char *system, const char *message,
    size_t size, uint32_t *tokens, size_t capacity)
{
    el_encoder encoder;
    const int status = el_open_encoder(ctx, &encoder, message, size, tokens, capacity);
    return status ? status : el_encode_turn(&encoder, first, system, message, size);
}

int EL_API(feed_turn)(el_context *ctx, const char *system, const char *message, size_t size)
{
    uint32_t *tokens = EL_API(text_tokens)(ctx);
    const int first = !EL_PREFIX_OPENS_CHAT && tokens && ctx->cursor == EL_PREFIX_TOKENS;
    const int count = EL_API(encode_turn)(ctx, first, system, message, size, tokens, EL_CONTEXT);
    /* A prefix already holds the start token. */
    const int skip = EL_PREFIX_TOKENS != 0 && first && count > 0 &&
                     tokens[0] == el_tokenizer_of(ctx)->start_token;
    return el_feed_encoded(ctx, skip ? tokens + 1 : tokens, count - skip);
}

EL_END_COMPACT

#endif
