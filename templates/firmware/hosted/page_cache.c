/* SPDX-License-Identifier: MIT */
#define _POSIX_C_SOURCE 200809L

#include "page_cache.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef MEMINFO_FILE
#define MEMINFO_FILE "/proc/meminfo"
#endif

#define CUDA_BYTES (512ull << 20) /* a guess at its context and libraries */
#define SPARED_BYTES (128ull << 20) /* for the files that running programs need */
#define SMALLEST_PAGE 4096u

/* Ordinary memory does push the cache out, and is free once its process ends. If a container's
 * limit is in the way, only this child is killed. */
static void occupy(size_t size)
{
    volatile char *memory = (volatile char *)malloc(size);
    FILE *badness = fopen("/proc/self/oom_score_adj", "w");
    if (badness) {
        fputs("1000", badness);
        fclose(badness);
    }
    for (size_t at = 0; memory && at < size; at += SMALLEST_PAGE) {
        memory[at] = 1;
    }
    _exit(EXIT_SUCCESS);
}

void page_cache_make_room(unsigned long long gpu_bytes)
{
    unsigned long long free_kib = 0, available_kib = 0, wanted = gpu_bytes + CUDA_BYTES;
    char line[128];
    FILE *file = fopen(MEMINFO_FILE, "r");
    if (!file) {
        return;
    }
    while (fgets(line, sizeof line, file)) {
        sscanf(line, "MemFree: %llu", &free_kib);
        sscanf(line, "MemAvailable: %llu", &available_kib);
    }
    fclose(file);
    if (available_kib << 10 < gpu_bytes + SPARED_BYTES) {
        return; /* it would not help */
    }
    if (wanted > (available_kib << 10) - SPARED_BYTES) {
        wanted = (available_kib << 10) - SPARED_BYTES;
    }
    if (free_kib << 10 < wanted) {
        const pid_t child = fork();
        if (child == 0) {
            occupy((size_t)wanted);
        }
        while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
        }
    }
}
