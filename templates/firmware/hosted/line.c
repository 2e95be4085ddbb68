/* SPDX-License-Identifier: MIT */
#define _GNU_SOURCE

#include "line.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/prctl.h>
#endif

#include "fail.h"

#define WAITING_CLIENTS 8
#define FIRST_BYTE_MS 1000 /* a host speaks first, and at once */

static int listener = -1;
static long long idle_ms;

static const struct {
    unsigned long baud;
    speed_t speed;
} speeds[] = {
    {9600, B9600}, {19200, B19200}, {38400, B38400}, {57600, B57600}, {115200, B115200},
    {230400, B230400},
#if defined(__linux__)
    {460800, B460800}, {921600, B921600}, {1000000, B1000000}, {2000000, B2000000},
    {3000000, B3000000},
#endif
};

/* Returns nonzero in a child that has the line, and zero in the parent once the child has ended.
 * A child that could not start the model ends the parent too. */
static int hand_over(int line)
{
    const pid_t parent = getpid(), child = fork();
    int status = 0;
    if (child < 0) {
        fail(FAIL_MEMORY, "Cannot start a process: %s.", strerror(errno));
    }
    if (child == 0) {
#if defined(__linux__)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
        if (getppid() != parent || dup2(line, STDIN_FILENO) < 0 || dup2(line, STDOUT_FILENO) < 0) {
            _exit(EXIT_FAILURE);
        }
        return 1;
    }
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    close(line);
    if (WIFEXITED(status) && WEXITSTATUS(status) >= FAIL_USAGE) {
        exit(WEXITSTATUS(status));
    }
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE) {
        fprintf(stderr, "The model stopped (%s), and starts again.\n", strsignal(WTERMSIG(status)));
    }
    return 0;
}

/* Whether a command line, as /proc gives it, is a getty's on the device, such as "ttyS0". */
static int is_getty_on(const char *command_file, const char *device)
{
    char words[1024] = {0};
    FILE *file = fopen(command_file, "rb");
    const size_t size = file ? fread(words, 1, sizeof words - 1u, file) : 0u;
    if (file) {
        fclose(file);
    }
    for (const char *word = words; word < words + size; word += strlen(word) + 1u) {
        if (strstr(words, "getty") && !strcmp(word + (strncmp(word, "/dev/", 5) ? 0 : 5), device)) {
            return 1;
        }
    }
    return 0;
}

/* A getty and this program would each get some of the host's bytes. */
static void refuse_console(const char *path)
{
    char real[PATH_MAX], terminal[PATH_MAX], link[64];
    glob_t commands;
    if (!realpath(path, real) || strncmp(real, "/dev/", 5) ||
        glob("/proc/[0-9]*/cmdline", 0, NULL, &commands)) {
        return;
    }
    for (size_t i = 0; i < commands.gl_pathc; i++) {
        /* systemd gives a getty the device as its standard input, and "-" as its name. */
        const char *command = commands.gl_pathv[i], *device = real + 5;
        snprintf(link, sizeof link, "/proc/%ld/fd/0", atol(command + strlen("/proc/")));
        if (is_getty_on(command, device) ||
            (is_getty_on(command, "-") && realpath(link, terminal) && !strcmp(terminal, real))) {
            fail(FAIL_LINK,
                "A login console is running on %s. Stop it with `sudo systemctl mask --now "
                "serial-getty@%s` (on a Jetson Nano, also `sudo systemctl disable --now nvgetty`), "
                "and take any console=%s out of the kernel's command line.",
                path, device, device);
        }
    }
    globfree(&commands);
}

static speed_t speed_of(unsigned long baud)
{
    for (size_t i = 0; i < sizeof speeds / sizeof speeds[0]; i++) {
        if (speeds[i].baud == baud) {
            return speeds[i].speed;
        }
    }
    fail(FAIL_USAGE, "%lu is not a standard baud rate. Use one such as 115200.", baud);
}

/* Raw 8N1, without flow control, and without waiting for a carrier. */
static int open_uart(const char *path, speed_t speed)
{
    struct termios settings;
    refuse_console(path);
    const int line = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (line < 0 && errno == EACCES) {
        fail(FAIL_LINK,
            "You may not open %s. If `ls -l` shows the group tty, a login console has it: stop "
            "that with `sudo systemctl mask --now serial-getty@NAME`. Otherwise run "
            "`sudo usermod -aG dialout $USER`, and log in again.",
            path);
    }
    if (line < 0 || tcgetattr(line, &settings)) {
        fail(FAIL_LINK, "Cannot use %s as a UART: %s. Name one such as /dev/ttyTHS1, /dev/serial0 "
            "or /dev/ttyGS0. On a Raspberry Pi, add enable_uart=1 to /boot/firmware/config.txt "
            "(on a Pi 5, dtparam=uart0=on), and reboot.", path, strerror(errno));
    }
    for (int tries = 0; flock(line, LOCK_EX | LOCK_NB); tries++) {
        if (tries == 20) { /* a runner that was just stopped has gone by now */
            fail(FAIL_LINK, "Another program is serving %s. Stop it, or its systemd service.",
                path);
        }
        usleep(100000);
    }
    cfmakeraw(&settings);
    settings.c_iflag &= ~(tcflag_t)(IXOFF | IXANY);
    settings.c_cflag = (settings.c_cflag & ~(tcflag_t)(CSTOPB | CRTSCTS)) | CLOCAL | CREAD;
    if (cfsetspeed(&settings, speed) || tcsetattr(line, TCSANOW, &settings) ||
        fcntl(line, F_SETFL, 0)) {
        fail(FAIL_LINK, "Cannot set %s to raw 8N1: %s.", path, strerror(errno));
    }
    return line;
}

void line_serve_uart(const char *path, unsigned long baud)
{
    const speed_t speed = speed_of(baud);
    int line = open_uart(path, speed);
    fprintf(stderr, "Serving on %s at %lu baud.\n", path, baud);
    while (!hand_over(line)) {
        sleep(1);
        line = open_uart(path, speed);
    }
}

void line_serve_tcp(const char *address, unsigned long port, unsigned idle_s)
{
    const int on = 1;
    const struct timeval patience = {(time_t)idle_s, 0};
    struct sockaddr_in local;
    socklen_t size = sizeof local;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    idle_ms = 1000LL * idle_s;
    memset(&local, 0, sizeof local);
    local.sin_family = AF_INET;
    local.sin_port = htons((uint16_t)port);
    if (inet_pton(AF_INET, address, &local.sin_addr) != 1) {
        fail(FAIL_USAGE, "'%s' is not an IPv4 address, such as 192.168.1.20.", address);
    }
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        bind(listener, (struct sockaddr *)&local, size) || listen(listener, WAITING_CLIENTS) ||
        getsockname(listener, (struct sockaddr *)&local, &size)) {
        fail(FAIL_LINK, "Cannot listen on %s:%lu: %s. Choose another address or port.", address,
            port, strerror(errno));
    }
    fprintf(stderr, "Serving on socket://%s:%u.\n", address, (unsigned)ntohs(local.sin_port));
    for (;;) {
        const int line = accept(listener, NULL, NULL);
        if (line >= 0) {
            setsockopt(line, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
            setsockopt(line, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
            /* A client that has stopped reading is dropped too. */
            setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
            if (hand_over(line)) {
                return;
            }
        } else if (errno != EINTR && errno != ECONNABORTED) {
            fail(FAIL_LINK, "Cannot accept a connection: %s.", strerror(errno));
        }
    }
}

static long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1000LL * now.tv_sec + now.tv_nsec / 1000000;
}

void line_await_client(int spoken)
{
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {listener, POLLIN, 0}};
    const long long deadline = now_ms() + (spoken ? idle_ms : FIRST_BYTE_MS);
    while (poll(watched, 2, -1) < 0 && errno == EINTR) {
    }
    while (!watched[0].revents) {
        const long long left = deadline - now_ms();
        if (poll(watched, 1, left > 0 ? (int)left : 0) == 0) {
            fprintf(stderr, "Dropping an idle client, because another one waits.\n");
            exit(EXIT_SUCCESS);
        }
    }
}
