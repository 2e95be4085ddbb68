/* SPDX-License-Identifier: MIT */
/* A Jetson's GPU takes its memory from what is free, and may fail rather than shrink the page
 * cache. After a model has been copied to the board, that cache can hold nearly all of it. */
#ifndef EDGELLM_PAGE_CACHE_H
#define EDGELLM_PAGE_CACHE_H

#ifdef __cplusplus
extern "C" {
#endif

/* Has Linux drop cached files until `gpu_bytes` are free, with room for CUDA itself, as far as it
 * can. It needs no privilege. It forks, so call it before CUDA or any thread starts. */
void page_cache_make_room(unsigned long long gpu_bytes);

#ifdef __cplusplus
}
#endif

#endif
