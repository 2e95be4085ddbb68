/* SPDX-License-Identifier: MIT */
/* Setting a context up, and checking its weights. */
#ifndef EL_LIFECYCLE_H
#define EL_LIFECYCLE_H

#include "el_processor.h" /* first, since it may end the code that needs newer instructions */

#include "el_compact.h"
#include "el_job.h"

#define EL_BLOB_WORDS 8u

#ifdef EL_LAYOUT_ID
static int el_has_own_layout(const void *weights); /* in el_release.h */
#define EL_UNCHECKED_BYTES 16u /* before those that the CRC covers */
static const uint32_t el_blob_header[] = {EL_BLOB_MAGIC, EL_BLOB_VERSION, EL_WEIGHTS_SIZE};
#else
#define EL_UNCHECKED_BYTES 32u
static const uint32_t el_blob_header[EL_BLOB_WORDS] = {
    EL_BLOB_MAGIC, EL_BLOB_VERSION, EL_WEIGHTS_SIZE, EL_BLOB_CRC32, EL_BLOB_SHA256_WORDS};
#endif
static const size_t el_arena_sizes[EL_ARENA_COUNT] = {EL_ARENA_SIZES};

EL_BEGIN_COMPACT

static int el_check_memory(const void *memory, size_t size, size_t needed)
{
    if (!memory) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    if ((uintptr_t)memory % EDGELLM_ALIGNMENT) {
        return EDGELLM_ERROR_ALIGNMENT;
    }
    return size < needed ? EDGELLM_ERROR_SIZE : EDGELLM_OK;
}

/* Another export's header differs in most words, so a single wrong word is damage. */
static int el_check_header(const void *weights)
{
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < sizeof el_blob_header / sizeof *el_blob_header; i++) {
        wrong += ((const uint32_t *)weights)[i] != el_blob_header[i];
    }
#ifdef EL_LAYOUT_ID
    wrong *= 2u; /* other shapes differ in the size alone */
#endif
    return wrong > 1u ? EDGELLM_ERROR_WEIGHTS : wrong ? EDGELLM_ERROR_DAMAGED : EDGELLM_OK;
}

static inline int el_check_copies(const el_context *ctx, int write)
{
    el_pass pass;
    if (EL_COPY_MEMORIES == 0u) {
        return 1;
    }
    el_open_pass(ctx, &pass);
    return el_visit_copies(&pass, write);
}

static int el_has_its_crc(const uint8_t *weights)
{
    uint32_t table[16], crc = UINT32_MAX; /* zlib's CRC-32, four bits at a time */
    for (uint32_t i = 0; i < 16u; i++) {
        table[i] = i;
        for (uint32_t bit = 0; bit < 4u; bit++) {
            table[i] = (table[i] >> 1) ^ (table[i] & 1u ? 0xEDB88320u : 0u);
        }
    }
    for (size_t i = EL_UNCHECKED_BYTES; i < EL_WEIGHTS_SIZE; i++) {
        crc ^= weights[i];
        crc = (crc >> 4) ^ table[crc & 15u];
        crc = (crc >> 4) ^ table[crc & 15u];
    }
    return ~crc == el_stored_crc(weights);
}

int EL_API(init)(el_context *ctx, const void *weights, size_t weights_size,
    const edgellm_arena *arenas)
{
    if (!el_processor_is_able()) {
        return EDGELLM_ERROR_PROCESSOR;
    }
    int status = ctx && arenas ? el_check_memory(weights, weights_size, 4u * EL_BLOB_WORDS)
                               : EDGELLM_ERROR_ARGUMENT;
    status = status ? status : el_check_header(weights);
    status = status ? status : el_check_memory(weights, weights_size, EL_WEIGHTS_SIZE);
    for (uint32_t i = 0; !status && i < EL_ARENA_COUNT; i++) {
        status = el_check_memory(arenas[i].memory, arenas[i].size, el_arena_sizes[i]);
    }
#ifdef EL_LAYOUT_ID
    if (!status && !el_has_its_crc((const uint8_t *)weights)) {
        status = EDGELLM_ERROR_DAMAGED;
    }
    status = status || el_has_own_layout(weights) ? status : EDGELLM_ERROR_WEIGHTS;
#endif
#if EL_STARTS_CORE
    status = status ? status : el_start_core();
#endif
    if (status) {
        return status;
    }
    ctx->weights = (const uint8_t *)weights;
    for (uint32_t i = 0; i < EL_ARENA_COUNT; i++) {
        ctx->arenas[i] = (uint8_t *)arenas[i].memory;
    }
    ctx->observer = NULL;
    ctx->parallel = NULL;
    ctx->busy = EL_IDLE;
#ifdef EL_GPU_H
    ctx->gpu = NULL;
#endif
    EL_IF_AHEAD(ctx->ahead.max_drafts = EL_AHEAD_ROWS - 1u; ctx->ahead.drafter = NULL;
        ctx->ahead.row_cost = ctx->ahead.passes = 0);
    el_start_paging();
    (void)el_check_copies(ctx, 1);
    return EL_API(reset)(ctx);
}

EL_END_COMPACT

int EL_API(check_weights)(const el_context *ctx)
{
    if (!ctx || !ctx->weights) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    return !el_has_its_crc(ctx->weights) || el_check_header(ctx->weights) || !el_check_copies(ctx, 0)
               ? EDGELLM_ERROR_DAMAGED
               : EDGELLM_OK;
}

int EL_API(reset)(el_context *ctx)
{
    if (!ctx || !ctx->weights) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    if (ctx->busy == EL_RUNNING) {
        return EDGELLM_ERROR_BUSY;
    }
    ctx->position = ctx->cursor = EL_PREFIX_TOKENS;
    ctx->scored_rows = ctx->busy = 0;
#ifdef EL_STEERING_STATE_AT
    ctx->is_rewound = 0;
#endif
    EL_IF_AHEAD(el_start_ahead(ctx));
    for (uint32_t i = 0; i < EDGELLM_RECENT_TOKENS; i++) {
        ctx->recent[i] = UINT32_MAX;
    }
#if EL_PREFIX_TOKENS
    static const uint32_t recent[] = {EL_PREFIX_RECENT}; /* the latest first */
    for (uint32_t i = 0; i < sizeof recent / sizeof recent[0]; i++) {
        ctx->recent[(EL_PREFIX_TOKENS - 1u - i) % EDGELLM_RECENT_TOKENS] = recent[i];
    }
    /* The caches are read in place. Only fixed state is copied. */
    el_pass pass;
    el_open_pass(ctx, &pass);
    for (size_t i = 0; i < EL_PREFIX_COPIES; i++) {
        const int32_t *from = (const int32_t *)el_constant(&pass, el_prefix_rows[i].from);
        int32_t *to = (int32_t *)el_memory(&pass, el_prefix_rows[i].to);
        for (uint32_t word = 0; word < el_prefix_rows[i].words; word++) {
            to[word] = from[word];
        }
        EL_IF_GPU(ctx, ctx->gpu->push(ctx->gpu, to, el_prefix_rows[i].words * sizeof *to));
    }
#endif
    return EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : EDGELLM_OK;
}

uint32_t EL_API(position)(const el_context *ctx)
{
    return ctx ? ctx->position : 0u;
}

int EL_API(set_observer)(el_context *ctx, edgellm_observer observer, void *user)
{
    if (!ctx) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    ctx->observer = observer;
    ctx->observer_user = user;
    return EDGELLM_OK;
}

int EL_API(set_parallel)(el_context *ctx, edgellm_parallel parallel, void *user)
{
    if (!ctx) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    ctx->parallel = parallel;
    ctx->parallel_user = user;
    return EDGELLM_OK;
}

#endif
