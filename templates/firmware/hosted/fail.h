/* SPDX-License-Identifier: MIT */
#ifndef EDGELLM_FAIL_H
#define EDGELLM_FAIL_H

/* The exit codes are those of the edgellm command. */
enum { FAIL_USAGE = 2, FAIL_MEMORY = 3, FAIL_PLATFORM = 4, FAIL_LINK = 5 };

/* Writes a line to standard error, and exits. */
__attribute__((noreturn, format(printf, 2, 3))) void fail(int code, const char *format, ...);

#endif
