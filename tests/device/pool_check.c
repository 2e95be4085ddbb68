/* Runs jobs of many sizes through pools of many sizes. The units' writes are plain, so the thread
 * sanitizer sees a unit that is given out twice, or still runs when pool_run returns. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "pool.h"

#define UNITS 300u

static uint32_t visits[UNITS + 1u];

static void visit(void *job, uint32_t first, uint32_t end)
{
    for (uint32_t unit = first; unit < end; unit++) {
        visits[unit] += *(const uint32_t *)job;
    }
}

/* Returns only once two threads are in it, so it shows that a sleeping worker wakes. */
static void meet(void *job, uint32_t first, uint32_t end)
{
    (void)first;
    (void)end;
    pthread_barrier_wait((pthread_barrier_t *)job);
}

typedef struct {
    pthread_t caller;
    int caller_is_slow;
    uint32_t begun;       /* units */
    uint32_t first_claim; /* the caller's */
} uneven;

/* The slow thread finishes its first claim only once the other has taken all the rest. */
static void run_unevenly(void *opaque, uint32_t first, uint32_t end)
{
    uneven *job = (uneven *)opaque;
    const int is_caller = pthread_equal(pthread_self(), job->caller) != 0;
    if (is_caller && first == 0u) {
        job->first_claim = end;
    }
    __atomic_fetch_add(&job->begun, end - first, __ATOMIC_SEQ_CST);
    while (is_caller == job->caller_is_slow &&
           __atomic_load_n(&job->begun, __ATOMIC_SEQ_CST) < UNITS) {
        sched_yield();
    }
}

/* The caller's first claim, which is half of its slice, after many such steps. */
static uint32_t settled_claim(thread_pool *pool, int caller_is_slow)
{
    uneven job = {pthread_self(), caller_is_slow, 0, 0};
    for (uint32_t step = 0; step < 160u; step++) {
        job.begun = 0;
        pool_run(pool, run_unevenly, &job, UNITS);
    }
    return job.first_claim;
}

static int slices_follow_speeds(void)
{
    thread_pool *pool = pool_start(2);
    const uint32_t fast = settled_claim(pool, 0), slow = settled_claim(pool, 1);
    pool_stop(pool);
    return fast > UNITS * 2u / 5u && slow < UNITS / 10u;
}

int main(void)
{
    const struct timespec pause = {0, 200000000};
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    for (uint32_t n_threads = 1; n_threads < 9u; n_threads += 3u) {
        thread_pool *pool = pool_start(n_threads);
        for (uint32_t count = 0; count <= UNITS; count++) {
            pool_run(pool, visit, &count, count);
            for (uint32_t unit = 0; unit <= UNITS; unit++) {
                if (visits[unit] != (unit < count ? count : 0u)) {
                    return 1;
                }
                visits[unit] = 0;
            }
        }
        if (n_threads > 1u) {
            nanosleep(&pause, NULL);
            pool_run(pool, meet, &barrier, 2);
        }
        pool_stop(pool);
    }
    return !slices_follow_speeds() || pool_start(0) || pool_start(POOL_MAX_THREADS + 1u);
}
