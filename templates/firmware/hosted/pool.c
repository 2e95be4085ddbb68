/* SPDX-License-Identifier: MIT */
/* Each thread gets one slice of a step's units, so it reads its weights as one stream. It claims
 * them from the front, a part at a time. With none left, it claims from the back of other slices.
 * The caller waits only for what was claimed, so a thread that is asleep, or has no core, holds
 * nobody up.
 *
 * Slices are in proportion to speed. A thread that needed help gets less of the next step, so big
 * and little cores find their shares with no clock, wherever the system puts the threads.
 */
#define _GNU_SOURCE

#include "pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_BY_DEFAULT 16L /* beyond it, the memory's bandwidth is the limit */
#define CACHE_LINE 64
/* A waiting thread looks this often, then offers its core to others. After that many offers, which
 * outlast the pause between two tokens, a worker sleeps. */
#define LOOKS 128u
#define OFFERS 400u
#define FULL_SPEED 65536u /* of the fastest thread */
#define LEAST_SPEED (FULL_SPEED / 16u)
#define PATIENCE 16u     /* about how many steps a speed is an average of */
#define TELLING_UNITS 4u /* for each thread; a step with fewer says little of their speeds */

#define OWN_LINE __attribute__((aligned(CACHE_LINE)))

typedef struct {
    uint64_t unclaimed; /* the first unit << 32 | the end */
    uint32_t step;      /* counts them, so that a thread with an empty slice comes to help too */
    thread_pool *pool;
    pthread_t thread;
} OWN_LINE slice;

struct thread_pool {
    uint32_t unfinished OWN_LINE; /* units */
    edgellm_task task;            /* a thread reads these two only while it holds a claim */
    void *job;
    uint32_t n_threads OWN_LINE;
    uint32_t stopping;
    uint32_t sleepers OWN_LINE;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    uint32_t speeds[POOL_MAX_THREADS] OWN_LINE; /* only the caller uses these three */
    uint32_t starts[POOL_MAX_THREADS + 1u], step;
    slice slices[POOL_MAX_THREADS]; /* the first is the caller's */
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

/* Runs what is unclaimed of a slice, and returns how many units that was. Claims begin long and end
 * short, so that threads end together. */
static uint32_t drain(slice *from, int is_own)
{
    uint64_t range = LOAD(from->unclaimed);
    uint32_t done = 0;
    while ((uint32_t)(range >> 32) != (uint32_t)range) {
        const uint32_t first = (uint32_t)(range >> 32), end = (uint32_t)range;
        const uint32_t taken = (end - first - 1u) / (is_own ? 2u : 4u) + 1u;
        const uint64_t rest = is_own ? range + ((uint64_t)taken << 32) : range - taken;
        if (__atomic_compare_exchange_n(&from->unclaimed, &range, rest, 1, __ATOMIC_SEQ_CST,
                __ATOMIC_SEQ_CST)) {
            const uint32_t start = is_own ? first : end - taken;
            from->pool->task(from->pool->job, start, start + taken);
            done += taken;
            range = LOAD(from->unclaimed);
        }
    }
    return done;
}

static void work(slice *own)
{
    thread_pool *pool = own->pool;
    const uint32_t n_threads = pool->n_threads;
    slice *next = own;
    do {
        const uint32_t done = drain(next, next == own);
        if (done) {
            __atomic_fetch_sub(&pool->unfinished, done, __ATOMIC_SEQ_CST);
        }
        next = next + 1 == pool->slices + n_threads ? pool->slices : next + 1;
    } while (next != own);
}

static int is_idle(slice *own, uint32_t step)
{
    return LOAD(own->step) == step && !LOAD(own->pool->stopping);
}

static void wait_for_work(slice *own, uint32_t step)
{
    thread_pool *pool = own->pool;
    for (uint32_t looks = 1; is_idle(own, step); looks++) {
        relax(looks);
        if (looks == LOOKS * OFFERS) {
            pthread_mutex_lock(&pool->lock);
            (void)__atomic_exchange_n(&pool->sleepers, 1u, __ATOMIC_SEQ_CST);
            if (is_idle(own, step)) {
                pthread_cond_wait(&pool->wake, &pool->lock);
            }
            pthread_mutex_unlock(&pool->lock);
            looks = 0;
        }
    }
}

static void wake_workers(thread_pool *pool)
{
    /* An exchange, so that a worker either is counted here or sees what was stored before. */
    if (__atomic_exchange_n(&pool->sleepers, 0u, __ATOMIC_SEQ_CST)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void *worker(void *opaque)
{
    slice *own = (slice *)opaque;
    wait_for_work(own, 0);
    while (!LOAD(own->pool->stopping)) {
        const uint32_t step = LOAD(own->step);
        work(own);
        wait_for_work(own, step);
    }
    return NULL;
}

static void deal(thread_pool *pool, uint32_t count)
{
    uint64_t total = 0, before = 0;
    pool->step++;
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        total += pool->speeds[i];
    }
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        before += pool->speeds[i];
        pool->starts[i + 1u] = (uint32_t)((before * count + total / 2u) / total);
        __atomic_store_n(&pool->slices[i].unclaimed,
            (uint64_t)pool->starts[i] << 32 | pool->starts[i + 1u], __ATOMIC_RELEASE);
        __atomic_store_n(&pool->slices[i].step, pool->step, __ATOMIC_RELEASE);
    }
}

/* A finished slice's two ends stand where its thread met its helpers. */
static void learn_speeds(thread_pool *pool)
{
    uint32_t fastest = 0;
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        const uint64_t size = pool->starts[i + 1u] - pool->starts[i];
        const uint64_t helped = pool->starts[i + 1u] - (uint32_t)LOAD(pool->slices[i].unclaimed);
        pool->speeds[i] -= helped ? (uint32_t)(pool->speeds[i] * helped / size / PATIENCE) : 0u;
        fastest = pool->speeds[i] > fastest ? pool->speeds[i] : fastest;
    }
    for (uint32_t i = 0; i < pool->n_threads; i++) {
        const uint32_t speed = (uint32_t)((uint64_t)pool->speeds[i] * FULL_SPEED / fastest);
        pool->speeds[i] = speed > LEAST_SPEED ? speed : LEAST_SPEED;
    }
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
        memset(pool, 0, sizeof *pool);
        pthread_mutex_init(&pool->lock, NULL);
        pthread_cond_init(&pool->wake, NULL);
        for (uint32_t i = 0; i < n_threads && !error; i++) {
            slice *own = &pool->slices[i];
            own->pool = pool;
            pool->speeds[i] = FULL_SPEED;
            error = i ? pthread_create(&own->thread, NULL, worker, own) : 0;
            pool->n_threads += !error; /* no worker reads it before it has work */
        }
        if (error) {
            pool_stop(pool);
        }
    }
    errno = error;
    return error ? NULL : pool;
}

void pool_run(void *user, edgellm_task task, void *job, uint32_t count)
{
    thread_pool *pool = (thread_pool *)user;
    if (pool->n_threads == 1u && count) {
        task(job, 0, count);
        return;
    }
    pool->task = task;
    pool->job = job;
    __atomic_store_n(&pool->unfinished, count, __ATOMIC_RELAXED);
    deal(pool, count);
    wake_workers(pool);
    work(pool->slices);
    for (uint32_t looks = 1; LOAD(pool->unfinished) != 0u; looks++) {
        relax(looks);
    }
    if (count >= TELLING_UNITS * pool->n_threads) {
        learn_speeds(pool);
    }
}

void pool_stop(thread_pool *pool)
{
    STORE(pool->stopping, 1u);
    wake_workers(pool);
    for (uint32_t i = 1; i < pool->n_threads; i++) {
        pthread_join(pool->slices[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
