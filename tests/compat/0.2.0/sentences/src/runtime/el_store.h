/* SPDX-License-Identifier: MIT */
/* Store: appends rows to a cache. Each head of each token has its own scale. */
#ifndef EL_STORE_H
#define EL_STORE_H

#include "el_absmax.h"
#include "el_compact.h"
#include "el_write_slot.h"

typedef struct {
    el_cache cache;
    el_view x;
    el_count n_heads;
} el_store_params;

EL_HOT static inline void el_store_heads(const el_store_params *p, const el_pass *pass,
    uint32_t row, uint32_t first, uint32_t end)
{
    const el_cache *cache = &p->cache;
    const uint32_t position = pass->cursor + row, slot = position % EL_KEY_BLOCK;
    const int32_t *source = el_row(pass, &p->x, row);
    const int32_t *x = source + p->x.start + first * el_dim(cache);
    const size_t head_bytes = el_head_bytes(cache, position);
    uint8_t *const blocks = el_block(cache, pass, 0, position);
    for (uint32_t head = first; head < end; head++, x += el_dim(cache)) {
        uint8_t *block = blocks + head * head_bytes;
        const int32_t absmax = el_absmax(x, el_dim(cache));
        const int32_t shift = el_max(el_bit_length((uint32_t)absmax) - 11, 0);
        const int32_t exponent = el_clamp(source[0] + shift + 128, 0, 255);
        int32_t multiplier = 1;
        el_divisor divisor = {shift, 0};
        if (!el_is_int16(cache)) {
            multiplier = el_multiplier(absmax, shift);
            divisor = el_divisor_of(multiplier, shift);
        }
        ((uint16_t *)(void *)block)[slot] = (uint16_t)(exponent << 8 | multiplier);
        el_write_slot(cache, x, divisor, block, slot);
    }
}

EL_HOT static void el_store_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_store_params *p = (const el_store_params *)params;
    for (uint32_t row = first; row < end; row++) {
        el_store_heads(p, pass, row, 0, p->n_heads);
    }
}

/* A part is a head. */
EL_HOT static inline void el_store_parts(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    el_store_heads((const el_store_params *)params, pass, pass->first_row, first, end);
}

EL_BEGIN_COMPACT

static uint32_t el_store_trace(const void *params, const el_pass *pass, uint32_t row)
{
    const el_store_params *p = (const el_store_params *)params;
    const uint32_t position = pass->cursor + row, slot = position % EL_KEY_BLOCK;
    uint32_t sum = 0;
    for (uint32_t head = 0; head < p->n_heads; head++) {
        const uint8_t *block = el_block(&p->cache, pass, head, position);
        sum += el_block_scales(block)[slot];
        for (uint32_t i = 0; i < p->cache.dim; i++) {
            sum += el_hash(el_entry(&p->cache, block, slot, i), head * p->cache.dim + i);
        }
    }
    return sum;
}

EL_END_COMPACT

EL_HOT_TABLE static const el_op el_store = {el_store_run, NULL, el_store_trace, 0};

#endif
