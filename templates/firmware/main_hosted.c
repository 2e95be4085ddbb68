/* SPDX-License-Identifier: MIT */
/* The firmware as a process, the runner. It serves the protocol through its port. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend.h"
#include "commands.h"
#include "fail.h"
#include "line.h"
#include "pool.h"
#include "port.h"
#include "server.h"

#define CACHE_LINE 64u
#define DESCRIBE_ARENA(index) {NULL, MODEL_CONSTANT(ARENA_##index##_SIZE)},

#define USAGE \
    "Usage: %s weights.bin [--threads N] [--require-gpu]\n" \
    "    [--uart DEVICE [--baud N] | --listen PORT [--address IP] [--idle-timeout S]]\n" \
    "Serves the model " SERVED_NAME " on standard input and output, a UART, or a TCP port. The\n" \
    "address is 127.0.0.1 unless one is given. Whoever can connect can use the model."

typedef struct {
    const char *weights, *threads, *uart, *baud, *listen, *address, *idle; /* null if not given */
    int require_gpu;
} arguments;

uint32_t firmware_stack_used(void)
{
    return 0u;
}

static void check_processor(void)
{
    if (MODEL(init)(NULL, NULL, 0, NULL) == EDGELLM_ERROR_PROCESSOR) {
        fail(FAIL_PLATFORM,
            "This processor lacks the " SERVED_KERNELS " instructions that the model was exported "
            "for. Export it again: for the right board, or on this machine for `host`.");
    }
}

static arguments read_arguments(int argc, char **argv)
{
    arguments given = {NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0};
    for (int i = 1; i < argc; i++) {
        const char **value = !strcmp(argv[i], "--threads")      ? &given.threads
                           : !strcmp(argv[i], "--uart")         ? &given.uart
                           : !strcmp(argv[i], "--baud")         ? &given.baud
                           : !strcmp(argv[i], "--listen")       ? &given.listen
                           : !strcmp(argv[i], "--address")      ? &given.address
                           : !strcmp(argv[i], "--idle-timeout") ? &given.idle
                                                                : NULL;
        if (value && i + 1 < argc) {
            *value = argv[++i];
        } else if (!strcmp(argv[i], "--require-gpu")) {
            given.require_gpu = 1;
        } else if (!strcmp(argv[i], "--help")) {
            printf(USAGE "\n", argv[0]);
            exit(EXIT_SUCCESS);
        } else if (argv[i][0] != '-' && !given.weights) {
            given.weights = argv[i];
        } else {
            fail(FAIL_USAGE, USAGE, argv[0]);
        }
    }
    if (!given.weights || (given.uart && given.listen) || (given.baud && !given.uart) ||
        ((given.address || given.idle) && !given.listen)) {
        fail(FAIL_USAGE, USAGE, argv[0]);
    }
    return given;
}

static uint32_t number(const char *option, const char *text, uint32_t least, uint32_t most)
{
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < (long)least || value > (long)most) {
        fail(FAIL_USAGE, "%s must be from %u to %u, not '%s'.", option, least, most, text);
    }
    return (uint32_t)value;
}

static const void *map_weights(const char *path, size_t *size)
{
    struct stat status;
    const int file = open(path, O_RDONLY);
    void *memory = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0) {
        *size = (size_t)status.st_size;
        memory = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, file, 0);
    }
    if (memory == MAP_FAILED) {
        fail(FAIL_USAGE, "Cannot map %s: %s. Name the export's weights.bin.", path,
            strerror(errno));
    }
    close(file);
    return memory;
}

static void start_model(const void *weights, size_t weights_size, uint32_t n_threads,
    int require_gpu)
{
    static edgellm_arena arenas[] = {FOR_EACH_ARENA(DESCRIBE_ARENA)};
    for (size_t i = 0; i < MODEL_CONSTANT(ARENA_COUNT); i++) {
        if (posix_memalign(&arenas[i].memory, CACHE_LINE, arenas[i].size) != 0) {
            fail(FAIL_MEMORY, "There is no memory for an arena of %zu bytes. Export the model with "
                "a smaller --context.", arenas[i].size);
        }
    }
    server_start(weights, weights_size, arenas);
    const int on_gpu = backend_start(require_gpu);
    /* Only now, since the page cache would take the room that the GPU needs. */
    if (!on_gpu) {
        posix_madvise((void *)(uintptr_t)weights, weights_size, POSIX_MADV_WILLNEED);
    }
    if (!on_gpu && n_threads > 1u) {
        thread_pool *pool = pool_start(n_threads);
        if (!pool) {
            fail(FAIL_PLATFORM, "Cannot start %u threads: %s. Pass a smaller --threads.", n_threads,
                strerror(errno));
        }
        MODEL(set_parallel)(commands_model(), pool_run, pool);
    }
}

static int read_from_client(int spoken)
{
    const int byte = port_poll();
    if (byte >= 0) {
        return byte;
    }
    line_await_client(spoken);
    return port_read();
}

int main(int argc, char **argv)
{
    check_processor();
    const arguments given = read_arguments(argc, argv);
    const uint32_t n_threads = given.threads
                                   ? number("--threads", given.threads, 1, POOL_MAX_THREADS)
                                   : pool_default_threads();
    size_t weights_size = 0;
    const void *weights = map_weights(given.weights, &weights_size);
    if (given.uart) {
        const char *baud = given.baud ? given.baud : "115200";
        line_serve_uart(given.uart, number("--baud", baud, 1, INT32_MAX));
    } else if (given.listen) {
        line_serve_tcp(given.address ? given.address : "127.0.0.1",
            number("--listen", given.listen, 0, UINT16_MAX),
            number("--idle-timeout", given.idle ? given.idle : "30", 1, 86400));
    }
    port_init();
    start_model(weights, weights_size, n_threads, given.require_gpu);
    for (int spoken = 0;;) {
        const int byte = given.listen ? read_from_client(spoken) : port_read();
        if (byte >= 0) {
            spoken = 1;
            server_receive((uint8_t)byte);
            backend_check();
        }
    }
}
