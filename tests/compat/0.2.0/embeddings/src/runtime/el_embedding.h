/* SPDX-License-Identifier: MIT */
/* Pools the rows that scoring left into one embedding, with 16 fractional bits. */
#ifndef EL_EMBEDDING_H
#define EL_EMBEDDING_H

#include "el_score.h"

enum { EL_POOL_MEAN, EL_POOL_MAX, EL_POOL_FIRST, EL_POOL_LAST };

#define EL_POOL_LIMIT ((1 << 30) - 1)
#define EL_LENGTH_BITS 23 /* the squares of 65,536 such values fit 63 bits */

/* To the nearest whole number, with halves away from zero. */
static int32_t el_rounded_ratio(int64_t value, uint64_t divisor)
{
    const uint64_t size = (uint64_t)(value < 0 ? -value : value);
    const int32_t ratio = (int32_t)((size + divisor / 2u) / divisor);
    return value < 0 ? -ratio : ratio;
}

static int32_t el_pool_column(const el_pass *pass, uint32_t rows, uint32_t column)
{
    const uint32_t first = EL_POOLING == EL_POOL_LAST ? rows - 1u : 0u;
    const uint32_t end = EL_POOLING == EL_POOL_FIRST ? 1u : rows;
    int64_t sum = 0;
    int32_t most = -EL_POOL_LIMIT;
    for (uint32_t row = first; row < end; row++) {
        const int32_t *words = el_row(pass, &el_scored_rows, row);
        const int32_t left = words[0] + 16, mantissa = words[EL_HEADER + column];
        const int64_t wide = (mantissa >> el_amount(-left)) * ((int64_t)1 << el_amount(left));
        const int32_t value = (int32_t)el_clamp64(wide, -EL_POOL_LIMIT, EL_POOL_LIMIT);
        sum += value;
        most = el_max(most, value);
    }
    return EL_POOLING == EL_POOL_MEAN ? el_rounded_ratio(sum, rows) : most;
}

static void el_to_unit_length(int32_t *values)
{
    uint64_t squares = 0;
    uint32_t length = 0, bits = 0;
    for (uint32_t i = 0; i < EL_HIDDEN_SIZE; i++) {
        bits |= (uint32_t)(values[i] ^ (values[i] >> 31));
    }
    for (uint32_t i = 0; i < EL_HIDDEN_SIZE; i++) {
        values[i] = el_shift_up(values[i], 30 - el_bit_length(bits)) >> (30 - EL_LENGTH_BITS);
        squares += (uint64_t)((int64_t)values[i] * values[i]);
    }
    for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
        length |= (uint64_t)(length | bit) * (length | bit) <= squares ? bit : 0u;
    }
    for (uint32_t i = 0; i < EL_HIDDEN_SIZE; i++) {
        values[i] = el_rounded_ratio((int64_t)values[i] * 65536, length ? length : 1u);
    }
}

int EL_API(score_embedding)(const el_context *ctx, int32_t *embedding)
{
    el_pass pass;
    const int status = embedding ? el_check_scored(ctx, 0) : EDGELLM_ERROR_ARGUMENT;
    if (status) {
        return status;
    }
    el_open_pass(ctx, &pass);
    EL_IF_GPU(ctx,
        ctx->gpu->pull(ctx->gpu, el_row(&pass, &el_scored_rows, 0),
            (size_t)ctx->scored_rows * el_scored_rows.stride * sizeof *embedding);
        if (ctx->gpu->failure) return EDGELLM_ERROR_GPU);
    for (uint32_t i = 0; i < EL_HIDDEN_SIZE; i++) {
        embedding[i] = el_pool_column(&pass, ctx->scored_rows, i);
    }
    if (EL_POOLING_NORMALIZES) {
        el_to_unit_length(embedding);
    }
    return EDGELLM_OK;
}

int EL_API(embed)(el_context *ctx, const uint32_t *tokens, size_t count, int32_t *embedding)
{
    const uint32_t length = count > EL_SCORE_ROWS ? EL_SCORE_ROWS + 1u : (uint32_t)count;
    const edgellm_packed packed = {tokens, &length, 1, EDGELLM_MASK_SET};
    const int status = embedding ? EL_API(score)(ctx, &packed) : EDGELLM_ERROR_ARGUMENT;
    return status ? status : EL_API(score_embedding)(ctx, embedding);
}

#ifdef EL_EMBEDS_TEXT
int EL_API(embed_text)(el_context *ctx, const char *text, size_t size, int32_t *embedding)
{
    uint32_t *tokens = EL_API(text_tokens)(ctx);
    const uint32_t closes = EL_CLOSE_TOKEN != UINT32_MAX;
    const int count = EL_API(encode)(ctx, text, size, 1, tokens, EL_CONTEXT - closes);
    if (count < 0) {
        return count;
    }
    if (closes) {
        tokens[count] = EL_CLOSE_TOKEN;
    }
    return EL_API(embed)(ctx, tokens, (size_t)count + closes, embedding);
}
#endif

#endif
