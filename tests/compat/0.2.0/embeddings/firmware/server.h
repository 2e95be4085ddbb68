/* SPDX-License-Identifier: MIT */
/* The device's end of the protocol: sessions, retries, and requests that span several frames. */
#ifndef EDGELLM_SERVER_H
#define EDGELLM_SERVER_H

#include <stddef.h>
#include <stdint.h>

#include "served_model.h"

/* A model that fails to start is reported to the host, so this cannot fail. */
int server_start(const void *weights, size_t weights_size, const edgellm_arena *arenas);

/* In its place, for a context that exists already. `status` is what its init returned. */
void server_attach(MODEL(context) *model, const void *weights, int status);

/* Takes one received byte, and answers the request that it completes. */
void server_receive(uint8_t byte);

/* For when the model's state changes unasked. The host then starts again, and replays its own. */
void server_end_session(void);

/* Sends a "still working" frame, unless the host has heard from the device lately. */
void server_keep_alive(void);

/* The ticks since `start` was read from port_ticks, without the cost of the readings. */
uint64_t server_ticks_since(uint64_t start);

/* How many runs of bytes were not an intact frame. */
uint32_t server_rejected(void);

/* The most stack used so far, in bytes; 0 if it is unknown. The program's entry file defines it. */
uint32_t firmware_stack_used(void);

#endif
