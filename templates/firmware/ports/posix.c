/* SPDX-License-Identifier: MIT */
/* A process's standard input and output in place of a UART. It exits when either one closes. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "port.h"

#define NANOSECONDS_PER_S 1000000000u
#define EMULATED_INSTRUCTIONS_PER_S 4000000u

static uint8_t input[256];
static size_t input_next, input_end;
/* Under `edgellm bench`'s QEMU, a line to one descriptor gets an instruction count on the other. */
static int counter_question = -1, counter_answer = -1;

void port_init(void)
{
    const char *counter = getenv("EDGELLM_COUNTER");
    if (counter && sscanf(counter, "%d %d", &counter_question, &counter_answer) != 2) {
        counter_answer = -1;
    }
}

int port_read(void)
{
    if (input_next == input_end) {
        const ssize_t count = read(STDIN_FILENO, input, sizeof input);
        if (count < 0 && errno == EINTR) {
            return -1;
        }
        if (count <= 0) {
            exit(count == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
        }
        input_next = 0;
        input_end = (size_t)count;
    }
    return input[input_next++];
}

/* A closed input is left for port_read to find, so that a piped line gets its whole answer. */
int port_poll(void)
{
    struct pollfd waiting = {STDIN_FILENO, POLLIN, 0};
    if (input_next == input_end && poll(&waiting, 1, 0) > 0) {
        const ssize_t count = read(STDIN_FILENO, input, sizeof input);
        input_next = 0;
        input_end = count > 0 ? (size_t)count : 0u;
    }
    return input_next < input_end ? input[input_next++] : -1;
}

void port_write(const uint8_t *bytes, size_t count)
{
    while (count > 0) {
        const ssize_t written = write(STDOUT_FILENO, bytes, count);
        if (written >= 0) {
            bytes += written;
            count -= (size_t)written;
        } else if (errno != EINTR) {
            exit(EXIT_FAILURE);
        }
    }
}

uint32_t port_dropped(void)
{
    return 0u;
}

uint64_t port_ticks(void)
{
    struct timespec now;
    if (counter_answer >= 0) {
        uint64_t count;
        if (write(counter_question, "?\n", 2) != 2 || read(counter_answer, &count, 8) != 8) {
            exit(EXIT_FAILURE);
        }
        return count;
    }
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_S + (uint64_t)now.tv_nsec;
}

port_clock_info port_clock(void)
{
    const port_clock_info timed = {BOARD_CLOCK_HZ, NANOSECONDS_PER_S, PORT_TICKS_TIME};
    const port_clock_info counted = {0u, EMULATED_INSTRUCTIONS_PER_S, PORT_TICKS_INSTRUCTIONS};
    return counter_answer >= 0 ? counted : timed;
}
