/* SPDX-License-Identifier: MIT */
#include "server.h"

#include "commands.h"
#include "frame.h"
#include "port.h"
#include "protocol.h"
#include "terminal.h"

#define TICKS_SIZE 8u
#define PAGE_SIZE (FRAME_MAX_REPLY_DATA - TICKS_SIZE)
#define KEEP_ALIVES_PER_S 8u

static frame_reader reader;
static frame_header current; /* the latest request of the session; session 0 is none */
static uint8_t reply[FRAME_MAX_REPLY_DATA + FRAME_OVERHEAD];
static size_t reply_size;

static uint32_t buffer[COMMAND_BUFFER_WORDS];
static size_t assembled_size, result_size;

static uint64_t next_keep_alive;
static uint32_t keep_alive_ticks, reading_ticks;

void server_attach(MODEL(context) *model, const void *weights, int status)
{
    if (port_clock().tick_unit == PORT_TICKS_INSTRUCTIONS) {
        const uint64_t start = port_ticks();
        reading_ticks = (uint32_t)(port_ticks() - start);
    }
    keep_alive_ticks = port_clock().ticks_per_s / KEEP_ALIVES_PER_S;
    commands_start(model, weights, status);
}

#ifndef SERVER_IN_APPLICATION
int server_start(const void *weights, size_t weights_size, const edgellm_arena *arenas)
{
    static MODEL(context) model;
    const int status = MODEL(init)(&model, weights, weights_size, arenas);
    server_attach(&model, weights, status);
    return status;
}
#endif

uint64_t server_ticks_since(uint64_t start)
{
    return port_ticks() - start - reading_ticks;
}

void server_end_session(void)
{
    current.session = 0u;
}

uint32_t server_rejected(void)
{
    return reader.rejected;
}

/* A frame without data, which leaves the kept reply alone. */
static void send_notice(frame_header header, uint8_t kind, int status)
{
    uint8_t wire[FRAME_OVERHEAD];
    header.kind = kind;
    header.flags = (uint8_t)status;
    header.offset = 0u;
    port_write(wire, frame_seal(wire, &header, 0u));
}

void server_keep_alive(void)
{
    const uint64_t now = port_ticks();
    if (now >= next_keep_alive) {
        next_keep_alive = now + keep_alive_ticks;
        send_notice(current, KIND_WORKING, EDGELLM_OK);
    }
}

/* Sends the page of the result that starts at `first`, and keeps it for a repeated request. */
static void send_reply(int status, uint64_t ticks, size_t first)
{
    uint8_t *data = FRAME_DATA(reply);
    frame_header header = current;
    size_t size = 0;
    header.kind = KIND_REPLY;
    header.flags = (uint8_t)status;
    header.offset = (uint16_t)result_size;
    frame_put32(data, (uint32_t)ticks);
    frame_put32(data + 4, (uint32_t)(ticks >> 32));
    for (; size < PAGE_SIZE && first + size < result_size; size++) {
        data[TICKS_SIZE + size] = ((const uint8_t *)buffer)[first + size];
    }
    reply_size = frame_seal(reply, &header, TICKS_SIZE + size);
    port_write(reply, reply_size);
}

/* Adds a frame's data to the request in the buffer. Offset 0 starts a new request. */
static int assemble(const frame_view *frame)
{
    const size_t offset = frame->header.offset;
    result_size = 0;
    if ((offset != 0u && offset != assembled_size) || offset + frame->size > sizeof buffer) {
        assembled_size = 0;
        return 0;
    }
    for (size_t i = 0; i < frame->size; i++) {
        ((uint8_t *)buffer)[offset + i] = frame->data[i];
    }
    assembled_size = offset + frame->size;
    return 1;
}

static void run_command(void)
{
    command_call call = {buffer, (uint32_t)assembled_size / 4u, 0u, 0u};
    int status = STATUS_MALFORMED;
    if (assembled_size % 4u == 0u) {
        next_keep_alive = port_ticks() + keep_alive_ticks;
        status = commands_run(current.kind, (current.flags & FLAG_QUIET) != 0, &call);
    }
    assembled_size = 0;
    result_size = status == EDGELLM_OK ? 4u * call.n_results : 0u;
    send_reply(status, call.ticks, 0u);
}

void server_receive(uint8_t byte)
{
    frame_view frame;
    const frame_header *request = &frame.header;
#if MODEL_TAKES_TEXT && !defined(SERVER_IN_APPLICATION)
    byte = terminal_receive(byte);
#endif
    /* The device's own frames come back from a host that echoes. */
    if (!frame_read(&reader, byte, &frame) || request->kind >= KIND_REPLY) {
        return;
    }
#if MODEL_TAKES_TEXT && !defined(SERVER_IN_APPLICATION)
    terminal_after_frame();
#endif
    if (request->session == 0u
        || (request->session != current.session && request->kind != COMMAND_HELLO)) {
        send_notice(*request, KIND_REPLY, STATUS_NO_SESSION);
        return;
    }
    if (request->session == current.session && request->sequence == current.sequence) {
        port_write(reply, reply_size);
        return;
    }
    current = *request;
    if (request->kind == COMMAND_MORE) {
        send_reply(EDGELLM_OK, 0u, request->offset);
    } else if (!assemble(&frame)) {
        send_reply(STATUS_MALFORMED, 0u, 0u);
    } else if (request->kind == COMMAND_PART) {
        send_reply(EDGELLM_OK, 0u, 0u);
    } else {
        run_command();
    }
}
