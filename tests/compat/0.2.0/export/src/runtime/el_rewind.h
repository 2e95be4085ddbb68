/* SPDX-License-Identifier: MIT */
/* Two ways back to an earlier position.
 *
 * A full cache never overwrites an entry, so it only has to forget the later ones. A snapshot holds
 * what later tokens do overwrite: fixed state, and each ring that wraps.
 */
#ifndef EL_REWIND_H
#define EL_REWIND_H

#include "el_feed.h"
#include "el_lifecycle.h"

typedef struct {
    uint32_t weights_crc, size;
    uint32_t position, cursor, is_rewound;
    uint32_t history_hash;
    uint32_t recent[EDGELLM_RECENT_TOKENS];
} el_snapshot;

EL_STATIC_ASSERT(the_snapshots_header_fits, sizeof(el_snapshot) <= EL_SNAPSHOT_HEADER_BYTES);

int EL_API(rewind)(el_context *ctx, uint32_t position)
{
    int status = EL_REWINDS ? el_check_idle(ctx) : EDGELLM_ERROR_UNSUPPORTED;
    if (status || position == ctx->position) {
        return status;
    }
    const uint32_t kept = position - EL_PREFIX_TOKENS;
    if (kept > ctx->position - EL_PREFIX_TOKENS) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    status = EL_API(reset)(ctx);
    for (uint32_t at = position - el_least(kept, EDGELLM_RECENT_TOKENS); at < position; at++) {
        ctx->recent[at % EDGELLM_RECENT_TOKENS] = el_history(ctx)[at];
    }
    ctx->position = ctx->cursor = position;
    ctx->is_rewound = kept != 0u;
    return status;
}

/* Of the tokens whose entries a snapshot leaves in the full caches. An endless run has none. */
static uint32_t el_history_hash(const el_context *ctx, uint32_t position)
{
    uint32_t sum = 0;
    for (uint32_t at = EL_PREFIX_TOKENS; !EL_REWIND && at < position; at++) {
        sum += el_hash((int32_t)el_history(ctx)[at], at);
    }
    return sum;
}

static uint32_t el_copy_part(uint32_t *to, const uint32_t *from, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        to[i] = from[i];
    }
    return count;
}

/* Copies the state out to `to`, or else in from `from`. */
static int el_copy_state(el_context *ctx, uint32_t *to, const uint32_t *from)
{
    static const uint32_t parts[] = {EL_SNAPSHOT_PARTS}; /* an address, then its bytes */
    uint32_t done = EL_SNAPSHOT_HEADER_BYTES / 4u;
    el_pass pass;
    el_open_pass(ctx, &pass);
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i += 2u) {
        uint32_t *own = (uint32_t *)el_memory(&pass, parts[i]);
        const uint32_t size = parts[i + 1u];
        if (to) {
            EL_IF_GPU(ctx, if (own != el_history(ctx)) ctx->gpu->pull(ctx->gpu, own, size));
            done += el_copy_part(to + done, own, size / 4u);
        } else {
            done += el_copy_part(own, from + done, size / 4u);
            EL_IF_GPU(ctx, ctx->gpu->push(ctx->gpu, own, size));
        }
    }
    return EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : EDGELLM_OK;
}

int EL_API(save)(el_context *ctx, void *memory, size_t size)
{
    int status = el_check_idle(ctx);
    status = status ? status : el_check_memory(memory, size, EL_SNAPSHOT_SIZE);
    if (status) {
        return status;
    }
    EL_IF_AHEAD(el_drop_drafts(ctx));
    el_snapshot *snapshot = (el_snapshot *)memory;
    snapshot->weights_crc = el_stored_crc(ctx->weights);
    snapshot->size = EL_SNAPSHOT_SIZE;
    snapshot->position = ctx->position;
    snapshot->cursor = ctx->cursor;
    snapshot->is_rewound = ctx->is_rewound;
    snapshot->history_hash = el_history_hash(ctx, ctx->position);
    el_copy_part(snapshot->recent, ctx->recent, EDGELLM_RECENT_TOKENS);
    return el_copy_state(ctx, (uint32_t *)memory, NULL);
}

int EL_API(restore)(el_context *ctx, const void *memory, size_t size)
{
    int status = el_check_idle(ctx);
    status = status ? status : el_check_memory(memory, size, EL_SNAPSHOT_SIZE);
    if (status) {
        return status;
    }
    const el_snapshot *snapshot = (const el_snapshot *)memory;
    if (snapshot->weights_crc != el_stored_crc(ctx->weights) ||
        snapshot->size != EL_SNAPSHOT_SIZE ||
        (!EL_REWIND && snapshot->position > ctx->position) ||
        snapshot->history_hash != el_history_hash(ctx, snapshot->position)) {
        return EDGELLM_ERROR_SNAPSHOT;
    }
    EL_IF_AHEAD(el_forget_ahead(ctx));
    ctx->position = snapshot->position;
    ctx->cursor = snapshot->cursor;
    ctx->is_rewound = snapshot->is_rewound;
    ctx->scored_rows = 0;
    el_copy_part(ctx->recent, snapshot->recent, EDGELLM_RECENT_TOKENS);
    return el_copy_state(ctx, NULL, (const uint32_t *)memory);
}

#endif
