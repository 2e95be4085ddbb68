/* SPDX-License-Identifier: MIT */
/* Frames on the wire: a zero, COBS(header, data, CRC-32), a zero. docs/protocol.md has the rules. */
#ifndef EDGELLM_FRAME_H
#define EDGELLM_FRAME_H

#include <stddef.h>
#include <stdint.h>

#define FRAME_MARKER 0xFAu         /* begins a header, and is never part of UTF-8 text */
#define FRAME_MAX_REQUEST_DATA 48u /* so that a request is at most 64 bytes on the wire */
#define FRAME_MAX_REPLY_DATA 232u  /* so that no COBS run reaches 254 bytes */
#define FRAME_OVERHEAD 15u         /* two zeros, a COBS code, the header and the CRC */

typedef struct {
    uint8_t kind; /* a command, or one of the kinds that the device sends */
    uint16_t session;
    uint8_t sequence;
    uint8_t flags;   /* in a reply, the status */
    uint16_t offset; /* where a request's data belongs; in a reply, the size of the whole result */
} frame_header;

typedef struct {
    frame_header header;
    const uint8_t *data; /* valid until the reader gets another byte */
    size_t size;
} frame_view;

/* Start it as all zeros. */
typedef struct {
    uint8_t bytes[FRAME_MAX_REQUEST_DATA + FRAME_OVERHEAD - 2u];
    size_t count; /* one more than fits, once the run is too long to be a frame */
    uint32_t rejected;
} frame_reader;

/* Takes one received byte. Returns 1 and fills `frame` if the byte ends an intact frame. */
int frame_read(frame_reader *reader, uint8_t byte, frame_view *frame);

/* Where the data goes in `wire` before frame_seal. */
#define FRAME_DATA(wire) ((wire) + 10u)

/* Completes a frame in place around `size` bytes at FRAME_DATA(wire), and returns its length,
 * which is size + FRAME_OVERHEAD. */
size_t frame_seal(uint8_t *wire, const frame_header *header, size_t size);

/* Little-endian, at any alignment. */
void frame_put32(uint8_t *bytes, uint32_t value);

#endif
