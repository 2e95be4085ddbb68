/* Prints how many bytes per second some threads can read from a mapped file: bandwidth FILE THREADS
 *
 * It reads one byte of each cache line, with the runner's pool, and gives the best of its passes.
 */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "pool.h"

#define LINE 64u
#define PAGE 4096u
#define PASSES 20

static void read_pages(void *memory, uint32_t first, uint32_t end)
{
    const uint8_t *bytes = (const uint8_t *)memory;
    for (size_t at = (size_t)first * PAGE; at < (size_t)end * PAGE; at += LINE) {
        __builtin_prefetch(bytes + at + 2u * PAGE, 0, 2);
        (void)*(const volatile uint8_t *)(bytes + at);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    const int file = argc == 3 ? open(argv[1], O_RDONLY) : -1;
    const size_t size = (size_t)lseek(file, 0, SEEK_END) / PAGE * PAGE;
    void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    thread_pool *pool = memory == MAP_FAILED ? NULL : pool_start((uint32_t)atoi(argv[2]));
    double best = 1e9;
    if (!pool) {
        perror("bandwidth FILE THREADS");
        return EXIT_FAILURE;
    }
    for (int pass = 0; pass < PASSES; pass++) {
        const double start = now();
        pool_run(pool, read_pages, memory, (uint32_t)(size / PAGE));
        const double took = now() - start;
        best = took < best ? took : best;
    }
    printf("%.0f\n", (double)size / best);
    return EXIT_SUCCESS;
}
