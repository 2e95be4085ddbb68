/* SPDX-License-Identifier: MIT */
/* Threads claim ranges of a step's units until none is left, and the caller waits only for ranges
 * that were claimed. So a thread that is asleep, or has no core, holds nobody up. */
#define _GNU_SOURCE

#include "pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_BY_DEFAULT 16L /* beyond it, the memory's bandwidth is the limit */
#define CACHE_LINE 64
/* A waiting thread looks this often, then offers its core to others. After that many offers, which
 * outlast the pause between two tokens, a worker sleeps. */
#define LOOKS 128u
#define OFFERS 400u

struct thread_pool {
    uint64_t offer;      /* the step's count << 32 | how many of its units are unclaimed */
    uint32_t unfinished; /* units */
    uint32_t n_threads;
    edgellm_task task; /* a thread reads these two only while it holds a claim */
    void *job;
    uint32_t sleepers, stopping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t workers[POOL_MAX_THREADS];
};

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)

static void relax(uint32_t looks)
{
    if (looks % LOOKS == 0u) {
        sched_yield();
    }
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time on cores with one thread */
#endif
}

/* Ranges begin long, which suits the prefetcher, and end short, so that threads end together. */
static void work(thread_pool *pool)
{
    uint64_t offer = LOAD(pool->offer);
    while ((uint32_t)offer != 0u) {
        const uint32_t count = (uint32_t)(offer >> 32), left = (uint32_t)offer;
        const uint32_t share = left / (pool->n_threads + 1u), least = count / pool->n_threads / 8u;
        const uint32_t wanted = share > least ? share : least + 1u;
        const uint32_t taken = wanted < left ? wanted : left;
        if (__atomic_compare_exchange_n(&pool->offer, &offer, offer - taken, 1, __ATOMIC_SEQ_CST,
                __ATOMIC_SEQ_CST)) {
            pool->task(pool->job, count - left, count - left + taken);
            __atomic_fetch_sub(&pool->unfinished, taken, __ATOMIC_SEQ_CST);
            offer = LOAD(pool->offer);
        }
    }
}

static int is_idle(thread_pool *pool)
{
    return (uint32_t)LOAD(pool->offer) == 0u && !LOAD(pool->stopping);
}

static void wait_for_work(thread_pool *pool)
{
    for (uint32_t looks = 1; is_idle(pool); looks++) {
        relax(looks);
        if (looks == LOOKS * OFFERS) {
            pthread_mutex_lock(&pool->lock);
            STORE(pool->sleepers, 1u);
            if (is_idle(pool)) {
                pthread_cond_wait(&pool->wake, &pool->lock);
            }
            pthread_mutex_unlock(&pool->lock);
            looks = 0;
        }
    }
}

static void wake_workers(thread_pool *pool)
{
    if (LOAD(pool->sleepers)) {
        pthread_mutex_lock(&pool->lock);
        STORE(pool->sleepers, 0u);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void *worker(void *opaque)
{
    thread_pool *pool = (thread_pool *)opaque;
    while (!LOAD(pool->stopping)) {
        work(pool);
        wait_for_work(pool);
    }
    return NULL;
}

uint32_t pool_default_threads(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#if defined(__linux__)
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        count = CPU_COUNT(&allowed);
    }
#endif
    return (uint32_t)(count < 1 ? 1 : count < MOST_BY_DEFAULT ? count : MOST_BY_DEFAULT);
}

thread_pool *pool_start(uint32_t n_threads)
{
    void *memory = NULL;
    const int in_range = n_threads >= 1u && n_threads <= POOL_MAX_THREADS;
    int error = in_range ? posix_memalign(&memory, CACHE_LINE, sizeof(thread_pool)) : EINVAL;
    thread_pool *pool = (thread_pool *)memory;
    if (!error) {
        pool->offer = pool->unfinished = pool->sleepers = pool->stopping = 0u;
        pthread_mutex_init(&pool->lock, NULL);
        pthread_cond_init(&pool->wake, NULL);
        for (pool->n_threads = 1; pool->n_threads < n_threads; pool->n_threads++) {
            error = pthread_create(&pool->workers[pool->n_threads], NULL, worker, pool);
            if (error) {
                pool_stop(pool);
                break;
            }
        }
    }
    errno = error;
    return error ? NULL : pool;
}

void pool_run(void *user, edgellm_task task, void *job, uint32_t count)
{
    thread_pool *pool = (thread_pool *)user;
    pool->task = task;
    pool->job = job;
    __atomic_store_n(&pool->unfinished, count, __ATOMIC_RELAXED);
    STORE(pool->offer, (uint64_t)count << 32 | count);
    wake_workers(pool);
    work(pool);
    for (uint32_t looks = 1; LOAD(pool->unfinished) != 0u; looks++) {
        relax(looks);
    }
}

void pool_stop(thread_pool *pool)
{
    STORE(pool->stopping, 1u);
    wake_workers(pool);
    for (uint32_t i = 1; i < pool->n_threads; i++) {
        pthread_join(pool->workers[i], NULL);
    }
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
