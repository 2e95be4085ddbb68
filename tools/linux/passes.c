/* Times an export's passes: passes WEIGHTS THREADS ROUNDS [POSITION ROWS]...
 *
 * A pass feeds some tokens at a position and samples one. The cache before it holds zeros, which
 * cost what any keys do. For each pass it prints a line of seconds: all threads' time in tasks, the
 * time of the steps that were handed to the threads, then each step's, and the head's.
 */
#define _GNU_SOURCE

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "model.h"
#include "pool.h"

#define STEPS (MODEL_STEP_COUNT - 1u) /* before the head */

static uint64_t ended[MODEL_STEP_COUNT], in_tasks, in_pool;
static edgellm_task current;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

static void observe(void *user, uint32_t step)
{
    (void)user;
    ended[step] = now();
}

static void timed_task(void *job, uint32_t first, uint32_t end)
{
    const uint64_t start = now();
    current(job, first, end);
    __atomic_fetch_add(&in_tasks, now() - start, __ATOMIC_RELAXED);
}

static void timed_pool(void *pool, edgellm_task task, void *job, uint32_t count)
{
    const uint64_t start = now();
    current = task;
    pool_run(pool, timed_task, job, count);
    in_pool += now() - start;
}

static void check(int failed, const char *what)
{
    if (failed) {
        fprintf(stderr, "passes: cannot %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static void time_pass(model_context *model, uint32_t position, uint32_t rows)
{
    static uint32_t tokens[MODEL_PREFILL_CHUNK];
    uint32_t token;
    check(rows > MODEL_PREFILL_CHUNK, "pass more rows than the export's chunk");
    model->position = model->cursor = position;
    in_tasks = in_pool = 0;
    uint64_t before = now();
    check(model_feed(model, tokens, rows) || model_sample(model, NULL, &token), "run the pass");
    ended[STEPS] = now();
    printf("%.9f %.9f", (double)in_tasks * 1e-9, (double)in_pool * 1e-9);
    for (uint32_t step = 0; step <= STEPS; before = ended[step++]) {
        printf(" %.9f", (double)(ended[step] - before) * 1e-9);
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    static model_context model;
    edgellm_arena arenas[] = {{NULL, MODEL_ARENA_0_SIZE}, {NULL, MODEL_ARENA_1_SIZE}};
    check(argc < 4, "start: passes WEIGHTS THREADS ROUNDS [POSITION ROWS]...");
    const void *weights =
        mmap(NULL, MODEL_WEIGHTS_SIZE, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
    check(weights == MAP_FAILED, "map the weights");
    for (size_t i = 0; i < MODEL_ARENA_COUNT; i++) {
        check(posix_memalign(&arenas[i].memory, 64, arenas[i].size), "allocate an arena");
        memset(arenas[i].memory, 0, arenas[i].size);
    }
    thread_pool *pool = pool_start((uint32_t)atoi(argv[2]));
    check(!pool || model_init(&model, weights, MODEL_WEIGHTS_SIZE, arenas), "start the model");
    model_set_parallel(&model, timed_pool, pool);
    model_set_observer(&model, observe, NULL);
    for (int round = atoi(argv[3]); round > 0; round--) {
        for (int i = 4; i + 1 < argc; i += 2) {
            time_pass(&model, (uint32_t)atoi(argv[i]), (uint32_t)atoi(argv[i + 1]));
        }
    }
    return EXIT_SUCCESS;
}
