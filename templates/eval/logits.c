/* SPDX-License-Identifier: MIT */
/* Writes all the logits of some sequences, which the wire protocol would take too long over.
 *
 * Usage: logits weights.bin. Each request on standard input is the words `count`, `first` and
 * `count` tokens. The answer is a row of logits after each token from index `first` on.
 */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "pool.h"
#include "served_model.h"

#define DESCRIBE_ARENA(index) {NULL, MODEL_CONSTANT(ARENA_##index##_SIZE)},

static void require(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "It could not %s.\n", what);
        exit(EXIT_FAILURE);
    }
}

static void start(MODEL(context) *model, const char *path)
{
    static edgellm_arena arenas[] = {FOR_EACH_ARENA(DESCRIBE_ARENA)};
    const size_t size = MODEL_CONSTANT(WEIGHTS_SIZE);
    const void *weights = mmap(NULL, size, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0);
    require(weights != MAP_FAILED, "map the weights");
    for (size_t i = 0; i < MODEL_CONSTANT(ARENA_COUNT); i++) {
        require(!posix_memalign(&arenas[i].memory, 64u, arenas[i].size), "get an arena's memory");
    }
    require(!MODEL(init)(model, weights, size, arenas), "start the model on this processor");
    thread_pool *pool = pool_start(pool_default_threads());
    require(pool != NULL, "start its threads");
    MODEL(set_parallel)(model, pool_run, pool);
}

int main(int argc, char **argv)
{
    static MODEL(context) model;
    static uint32_t tokens[MODEL_CONSTANT(CONTEXT)];
    static int32_t row[MODEL_CONSTANT(VOCAB_SIZE)];
    require(argc == 2, "find the weights' path among its arguments");
    start(&model, argv[1]);
    for (uint32_t head[2]; fread(head, sizeof head, 1, stdin) == 1u;) {
        const uint32_t count = head[0], first = head[1];
        require(first < count && count <= MODEL_CONSTANT(CONTEXT) &&
                fread(tokens, sizeof *tokens, count, stdin) == count, "read a request");
        require(!MODEL(reset)(&model), "reset the model");
        for (uint32_t fed = 0, end = first + 1u; fed < count; fed = end++) {
            require(!MODEL(feed)(&model, tokens + fed, end - fed), "feed the tokens");
            require(!MODEL(logits)(&model, 0, MODEL_CONSTANT(VOCAB_SIZE), row), "read the logits");
            require(fwrite(row, sizeof row, 1, stdout) == 1u && !fflush(stdout), "write them");
        }
    }
    return EXIT_SUCCESS;
}
