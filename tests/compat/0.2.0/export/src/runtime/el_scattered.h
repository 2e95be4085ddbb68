/* SPDX-License-Identifier: MIT */
/* A block of the softmax whose keys are not stored together: it straddles the end of a prefix, or
 * it belongs to a packed question. The kernels run on each piece, so the bits stay the same. */
#ifndef EL_SCATTERED_H
#define EL_SCATTERED_H

#include "el_accumulate.h"
#include "el_query.h"

/* The positions from `first` to `end`, which share a block of the softmax, in one cache head. */
typedef struct {
    const el_cache *cache;
    const el_pass *pass;
    const el_place *place;
    uint32_t head, first, end;
} el_stretch;

typedef struct {
    const uint8_t *block;
    uint32_t slot, count;
} el_piece;

static inline int el_is_scattered(const el_cache *cache, const el_place *place, uint32_t first,
    uint32_t end)
{
    return (EL_USES(SCORING) && place->skip && end > place->state_end) ||
           (EL_USES(PREFIX) && first < cache->n_keep && end > cache->n_keep);
}

static inline el_piece el_piece_at(const el_stretch *stretch, uint32_t position)
{
    const uint32_t stored = el_stored(stretch->place, position);
    const uint32_t seam = stretch->place->state_end + stretch->cache->n_keep; /* one of them is 0 */
    const uint32_t end = position < seam ? el_least(seam, stretch->end) : stretch->end;
    const el_piece piece = {el_block(stretch->cache, stretch->pass, stretch->head, stored),
        stored % EL_KEY_BLOCK, el_least(end - position, EL_KEY_BLOCK - stored % EL_KEY_BLOCK)};
    return piece;
}

static inline void el_gather_scores(const el_stretch *keys, const int16_t *query, int32_t shift,
    int32_t *scores)
{
    int32_t found[EL_KEY_BLOCK];
    for (uint32_t at = keys->first; at < keys->end;) {
        const el_piece piece = el_piece_at(keys, at);
        el_score_keys(keys->cache, piece.block, piece.slot, piece.slot + piece.count, query, shift,
            found);
        for (uint32_t i = 0; i < piece.count; i++) {
            scores[at++ % EL_KEY_BLOCK] = found[piece.slot + i];
        }
    }
}

static inline void el_gather_scales(const el_stretch *values, uint16_t *scales)
{
    for (uint32_t at = values->first; at < values->end;) {
        const el_piece piece = el_piece_at(values, at);
        for (uint32_t i = 0; i < piece.count; i++) {
            scales[at++ % EL_KEY_BLOCK] = el_block_scales(piece.block)[piece.slot + i];
        }
    }
}

/* `spare` has room for merge.count sums. */
static inline void el_gather_values(const el_stretch *values, const int16_t *weights,
    el_merge merge, int32_t *spare, int32_t *sums)
{
    const el_merge whole = {merge.count, 0, 0};
    el_block_weights moved;
    for (uint32_t i = 0; i < merge.count; i++) {
        spare[i] = 0;
    }
    for (uint32_t at = values->first; at < values->end;) {
        const el_piece piece = el_piece_at(values, at);
        for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
            moved.of[slot] = slot - piece.slot < piece.count ? weights[at++ % EL_KEY_BLOCK] : 0;
        }
        el_accumulate_values(values->cache, piece.block, piece.slot, piece.slot + piece.count,
            moved.of, whole, spare);
    }
    for (uint32_t i = 0; i < merge.count; i++) {
        sums[i] = (sums[i] >> merge.keep) + (spare[i] >> merge.drop);
    }
}

#endif
