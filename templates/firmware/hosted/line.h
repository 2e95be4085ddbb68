/* SPDX-License-Identifier: MIT */
/* Puts a UART or a TCP connection on standard input and output, where the port expects the host.
 *
 * Both functions return in a new child process for each connection. The parent stays behind to
 * wait for the next, so the program outlives a closed socket or an unplugged USB cable.
 */
#ifndef EDGELLM_LINE_H
#define EDGELLM_LINE_H

void line_serve_uart(const char *path, unsigned long baud);

/* `address` is a numeric IPv4 address. Port 0 takes any free port. A client that has been idle
 * for `idle_s` gives way to one that waits. */
void line_serve_tcp(const char *address, unsigned long port, unsigned idle_s);

/* After line_serve_tcp, returns once the client has sent more or has left. If the client must give
 * way first, this ends the process. One that has never `spoken` gets little time. */
void line_await_client(int spoken);

#endif
