/* SPDX-License-Identifier: MIT */
/* What an updatable export reads from its weights, where any other has it in its code. */
#ifndef EL_RELEASE_H
#define EL_RELEASE_H

#include "el_lifecycle.h"

#define EL_GOLDEN_WORDS 40u

/* The exponents of the steps follow it. */
typedef struct {
    char layout_id[32], model_id[48];
    uint32_t golden[EL_GOLDEN_WORDS];
} el_release;

static inline const el_release *el_release_of(const void *weights)
{
    return (const el_release *)(const void *)((const uint8_t *)weights + EL_RELEASE_AT);
}

static int el_has_own_layout(const void *weights)
{
    uint32_t same = 0;
    while (same < 32u && el_release_of(weights)->layout_id[same] == EL_LAYOUT_ID[same]) {
        same++;
    }
    return same == 32u;
}

const char *EL_API(model_id)(const el_context *ctx)
{
    return ctx && ctx->weights ? el_release_of(ctx->weights)->model_id : NULL;
}

uint32_t EL_API(golden_word)(const el_context *ctx, uint32_t index)
{
    const int is_there = ctx && ctx->weights && index < EL_GOLDEN_WORDS;
    return is_there ? el_release_of(ctx->weights)->golden[index] : 0u;
}

#endif
