/* SPDX-License-Identifier: MIT */
/* The library's text functions. The tokenizer works in the scratch arena, between jobs. */
#ifndef EL_TEXT_H
#define EL_TEXT_H

#include "el_sample.h"
#include "el_text_decode.h"
#include "el_text_encode.h"

EL_BEGIN_COMPACT

static const el_tokenizer *el_tokenizer_of(const el_context *ctx)
{
    el_pass pass;
    el_open_pass(ctx, &pass);
    return (const el_tokenizer *)el_constant(&pass, EL_TOKENIZER_AT);
}

static int el_open_encoder(el_context *ctx, el_encoder *encoder, const char *text, size_t size,
    uint32_t *tokens, size_t capacity)
{
    el_pass pass;
    const int status = el_check_idle(ctx);
    if (status || (!text && size) || (!tokens && capacity)) {
        return status ? status : EDGELLM_ERROR_ARGUMENT;
    }
    el_open_pass(ctx, &pass);
    el_encoder_init(encoder, el_tokenizer_of(ctx), el_memory(&pass, EL_TOKENIZER_SCRATCH_AT),
        tokens, capacity);
    el_claim_scratch(ctx);
    return EDGELLM_OK;
}

/* Feeds the result of an encoding, and passes it on. */
static int el_feed_encoded(el_context *ctx, const uint32_t *tokens, int count)
{
    const int status = count < 0 ? count : EL_API(feed)(ctx, tokens, (size_t)count);
    return status ? status : count;
}

uint32_t *EL_API(text_tokens)(const el_context *ctx)
{
    el_pass pass;
    if (!ctx || !ctx->weights) {
        return NULL;
    }
    el_open_pass(ctx, &pass);
    return (uint32_t *)el_memory(&pass, EL_TOKENIZER_STATE_AT);
}

int EL_API(encode)(el_context *ctx, const char *text, size_t size, int start, uint32_t *tokens,
    size_t capacity)
{
    el_encoder encoder;
    const int status = el_open_encoder(ctx, &encoder, text, size, tokens, capacity);
    return status ? status : el_encode_text(&encoder, text, size, start);
}

int EL_API(feed_text)(el_context *ctx, const char *text, size_t size)
{
    uint32_t *tokens = EL_API(text_tokens)(ctx);
    const int start = tokens && !ctx->cursor;
    return el_feed_encoded(ctx, tokens, EL_API(encode)(ctx, text, size, start, tokens, EL_CONTEXT));
}

int EL_API(decode)(const el_context *ctx, const uint32_t *tokens, size_t count,
    edgellm_text_callback callback, void *user)
{
    el_decoder decoder;
    int status = ctx && ctx->weights ? el_check_tokens(tokens, count) : EDGELLM_ERROR_ARGUMENT;
    if (!status) {
        status = el_decoder_init(&decoder, el_tokenizer_of(ctx), 0, NULL, callback, user);
    }
    if (!status) {
        while (count-- && !el_decoder_push(&decoder, *tokens++)) {
        }
        el_decoder_finish(&decoder);
    }
    return status;
}

static int el_decode_generated(void *decoder, uint32_t token)
{
    return el_decoder_push((el_decoder *)decoder, token);
}

int EL_API(generate_text)(el_context *ctx, const edgellm_sampler *sampler, uint32_t max_tokens,
    const char *const *stops, edgellm_text_callback callback, void *user)
{
    el_decoder decoder;
    int status = el_check_fed(ctx);
    if (!status) {
        const el_tokenizer *tables = el_tokenizer_of(ctx);
        const uint32_t last = ctx->recent[(ctx->position - 1u) % EDGELLM_RECENT_TOKENS];
        const int opening = last == tables->start_token && last != EL_TEXT_NONE;
        status = el_decoder_init(&decoder, tables, opening, stops, callback, user);
    }
    if (!status) {
        status = EL_API(generate)(ctx, sampler, max_tokens, el_decode_generated, &decoder);
        el_decoder_finish(&decoder);
    }
    return status;
}

EL_END_COMPACT

#endif
