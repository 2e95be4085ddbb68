/* SPDX-License-Identifier: MIT */
/* The key and value caches.
 *
 * Each head is a ring of blocks, and position p is slot p % 32 of block p / 32. A block is 32
 * uint16 scales, each (exponent + 128) << 8 | multiplier, and then the int8 or int16 entries as
 * [dim / lane_dims][32 / lane_slots][lane_dims][lane_slots], with dim rounded up. The kernels
 * choose the lanes. Slots that nobody wrote, and the padding, may hold anything.
 */
#ifndef EL_CACHE_H
#define EL_CACHE_H

#include "el_place.h"

#define EL_KEY_BLOCK 32u
#define EL_BLOCK_SCALES (EL_KEY_BLOCK * sizeof(uint16_t))
#define EL_MASKED INT32_MIN /* the score of a key that may not be read */

typedef struct {
    el_address at;
    el_address kept_at; /* the first `n_keep` positions, a prefix or pinned, are outside the ring */
    uint32_t block_bytes;
    el_count blocks, n_keep;
    el_count dim, lane_dims, lane_slots; /* lane_slots is a power of two */
    el_count is_int16;
} el_cache;

/* A pattern that every pair of int8 entries is XORed with, where the kernels want them unsigned. */
#ifndef EL_CACHE_FLIP
#define EL_CACHE_FLIP 0u
#endif

/* An export whose caches all have one `dim` defines this as it, so that loops specialise. */
#ifndef EL_HEAD_DIM
#define EL_HEAD_DIM 0u
#endif

static inline uint32_t el_dim(const el_cache *cache)
{
    return EL_HEAD_DIM != 0u ? EL_HEAD_DIM : cache->dim;
}

/* Between an int8 entry and what is stored at its index. */
static inline int8_t el_flip(int8_t entry, uint32_t index)
{
    return (int8_t)(entry ^ (int8_t)(EL_CACHE_FLIP >> (index % 2u * 8u)));
}

static inline int el_is_int16(const el_cache *cache)
{
    return EL_USES(CACHE_INT16) && (!EL_USES(CACHE_INT8) || cache->is_int16);
}

static inline uint8_t *el_block(const el_cache *cache, const el_pass *pass, uint32_t head,
    uint32_t position)
{
    uint32_t block = position / EL_KEY_BLOCK, blocks = cache->blocks;
    el_address at = cache->at;
    if ((EL_USES(PREFIX) || EL_USES(ENDLESS)) && position < cache->n_keep) {
        at = cache->kept_at;
        blocks = (cache->n_keep + EL_KEY_BLOCK - 1u) / EL_KEY_BLOCK;
    } else if ((EL_USES(WINDOW) || EL_USES(PREFIX)) && block >= blocks) {
        block %= blocks;
    }
    return (uint8_t *)el_memory(pass, at) + (size_t)(head * blocks + block) * cache->block_bytes;
}

/* From el_block's answer for one head to that for the next. */
static inline size_t el_head_bytes(const el_cache *cache, uint32_t position)
{
    const int is_kept = (EL_USES(PREFIX) || EL_USES(ENDLESS)) && position < cache->n_keep;
    return (size_t)(is_kept ? (cache->n_keep + EL_KEY_BLOCK - 1u) / EL_KEY_BLOCK : cache->blocks) *
           cache->block_bytes;
}

static inline const uint16_t *el_block_scales(const uint8_t *block)
{
    return (const uint16_t *)(const void *)block;
}

/* The index of a slot's first entry. */
static inline uint32_t el_slot_start(const el_cache *cache, uint32_t slot)
{
    const uint32_t within = slot & (cache->lane_slots - 1u);
    return (slot - within) * cache->lane_dims + within;
}

/* One entry, for any lanes. This is for code that need not be fast. */
static inline int32_t el_entry(const el_cache *cache, const uint8_t *block, uint32_t slot,
    uint32_t i)
{
    const void *entries = block + EL_BLOCK_SCALES;
    const uint32_t within = i % cache->lane_dims;
    const uint32_t index =
        (i - within) * EL_KEY_BLOCK + el_slot_start(cache, slot) + within * cache->lane_slots;
    return el_is_int16(cache) ? ((const int16_t *)entries)[index]
                              : el_flip(((const int8_t *)entries)[index], index);
}

/* Which keys a query may read. */
typedef struct {
    el_address additive; /* int32 [size][size], added to scores; or EL_NOWHERE */
    el_count size;
    el_count window; /* 0: no limit */
    el_count causal;
} el_attention_mask;

typedef struct {
    uint32_t first, end;
    int both_ways; /* the set mask applies */
} el_span;

static inline el_span el_span_of(const el_attention_mask *mask, const el_pass *pass,
    const el_place *place)
{
    el_span span = {0, place->position + 1u, 0};
    const uint32_t window = EL_USES(WINDOW) ? mask->window : 0u;
    if (window && span.end > window) {
        span.first = span.end - window;
    }
    if (EL_USES(SCORING) && place->set_end && !(mask->causal && window)) {
        span.both_ways = 1;
        span.end = window ? el_least(place->position + window, pass->end_row) : pass->end_row;
    }
    return span;
}

/* What the masks add to the score of a key within the span, or EL_MASKED. */
static inline int32_t el_mask_bias(const el_attention_mask *mask, const el_pass *pass,
    const el_place *place, const el_span *span, uint32_t key)
{
    if (EL_USES(SCORING) && span->both_ways && key >= place->state_end &&
        (key < place->set_first || key >= place->set_end)) {
        return EL_MASKED;
    }
    if (EL_USES(MASK) && mask->additive) {
        const int32_t *bias = (const int32_t *)el_constant(pass, mask->additive);
        return bias[(size_t)place->position * mask->size + key];
    }
    return 0;
}

#endif
