/* SPDX-License-Identifier: MIT */
#ifndef EL_FETCH_H
#define EL_FETCH_H

#include "el_vector.h"

/* Decoding waits for memory, and the processor's own prefetcher stops at the end of every page. */
#define EL_FETCH_AHEAD 4096u
#define EL_CACHE_LINE 64u

EL_INLINE void el_fetch_ahead(const void *now, size_t bytes)
{
    EL_UNROLL
    for (size_t at = 0; at < bytes; at += EL_CACHE_LINE) {
        __builtin_prefetch((const void *)((uintptr_t)now + EL_FETCH_AHEAD + at));
    }
}

#endif
