/* SPDX-License-Identifier: MIT */
/* A persistent pool of threads, for the library's set_parallel. It needs POSIX threads. */
#ifndef EDGELLM_POOL_H
#define EDGELLM_POOL_H

#include "edgellm.h"

#define POOL_MAX_THREADS 256u

typedef struct thread_pool thread_pool;

/* One for each processor that this process may use, up to 16. */
uint32_t pool_default_threads(void);

/* `n_threads` counts the caller of pool_run. Returns null, and sets errno, on failure. */
thread_pool *pool_start(uint32_t n_threads);

/* An edgellm_parallel whose `user` is the pool. Only one thread at a time may call it. */
void pool_run(void *user, edgellm_task task, void *job, uint32_t count);

void pool_stop(thread_pool *pool);

#endif
