/* SPDX-License-Identifier: MIT */
/* Keeps memory busy while a tile is multiplied. The processor's own prefetcher stops at the end of
 * every page, and rests while a second batch goes over a tile that is in the cache. */
#ifndef EL_FETCH_H
#define EL_FETCH_H

#include "el_tile.h"

/* In bytes. Each was the fastest on a Zen 3: one token waits for memory, and more do not. */
#define EL_FETCH_AHEAD(tokens) ((tokens) == 1u ? 2048u : 4096u)

typedef struct {
    uintptr_t at;
    size_t step;
} el_fetcher;

/* A tile's batches each fetch an equal share of a tile, and stay ahead of the next tile's first. */
EL_INLINE el_fetcher el_fetcher_for(const el_batch *batch, uint32_t bits)
{
    const uint32_t step = (EL_GROUP_BYTES(bits) + batch->turns - 1u) / batch->turns;
    const size_t lead = EL_GROUP_BYTES(bits) - step + (size_t)batch->turn * step;
    const el_fetcher fetcher = {
        (uintptr_t)batch->tile + EL_FETCH_AHEAD(batch->n_tokens) + lead * batch->p->groups, step};
    return fetcher;
}

/* Once for each group. Lines past the step are asked for again, which costs less than a branch. */
EL_INLINE void el_fetch(el_fetcher *fetcher, uint32_t bits)
{
    el_prefetch(fetcher->at, EL_GROUP_BYTES(bits));
    fetcher->at += fetcher->step;
}

#endif
