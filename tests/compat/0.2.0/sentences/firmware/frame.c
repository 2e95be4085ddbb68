/* SPDX-License-Identifier: MIT */
#include "frame.h"

#define HEADER_SIZE 8u
#define CRC_SIZE 4u

/* zlib's CRC-32, bit by bit: frames are short, and a table would cost flash. */
static uint32_t crc32(const uint8_t *bytes, size_t count)
{
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) {
            crc = (crc >> 1) ^ (0xEDB88320u & (0u - (crc & 1u)));
        }
    }
    return ~crc;
}

static uint16_t get16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | (bytes[1] << 8));
}

static void put16(uint8_t *bytes, uint16_t value)
{
    bytes[0] = (uint8_t)value;
    bytes[1] = (uint8_t)(value >> 8);
}

void frame_put32(uint8_t *bytes, uint32_t value)
{
    put16(bytes, (uint16_t)value);
    put16(bytes + 2, (uint16_t)(value >> 16));
}

/* Each COBS code is the distance to the next one, and stands where the message had a zero. */
static int unstuff(uint8_t *bytes, size_t count)
{
    size_t code = 0;
    while (code < count) {
        const size_t next = code + bytes[code];
        bytes[code] = 0u;
        code = next;
    }
    return code == count;
}

static void stuff(uint8_t *bytes, size_t count)
{
    size_t code = 0;
    for (size_t i = 1; i <= count; i++) {
        if (i == count || bytes[i] == 0u) {
            bytes[code] = (uint8_t)(i - code);
            code = i;
        }
    }
}

static int decode(uint8_t *bytes, size_t count, frame_view *frame)
{
    const uint8_t *message = bytes + 1;
    const uint8_t *crc;
    if (count < 1u + HEADER_SIZE + CRC_SIZE || !unstuff(bytes, count) || message[0] != FRAME_MARKER) {
        return 0;
    }
    frame->size = count - 1u - HEADER_SIZE - CRC_SIZE;
    frame->data = message + HEADER_SIZE;
    frame->header.kind = message[1];
    frame->header.session = get16(message + 2);
    frame->header.sequence = message[4];
    frame->header.flags = message[5];
    frame->header.offset = get16(message + 6);
    crc = frame->data + frame->size;
    return crc32(message, HEADER_SIZE + frame->size)
        == (get16(crc) | ((uint32_t)get16(crc + 2) << 16));
}

int frame_read(frame_reader *reader, uint8_t byte, frame_view *frame)
{
    const size_t count = reader->count;
    if (byte != 0u) {
        if (count < sizeof reader->bytes) {
            reader->bytes[count] = byte;
        }
        if (count <= sizeof reader->bytes) {
            reader->count++;
        }
        return 0;
    }
    reader->count = 0;
    if (count <= sizeof reader->bytes && decode(reader->bytes, count, frame)) {
        return 1;
    }
    if (count > 0u) {
        reader->rejected++;
    }
    return 0;
}

size_t frame_seal(uint8_t *wire, const frame_header *header, size_t size)
{
    uint8_t *message = wire + 2;
    message[0] = FRAME_MARKER;
    message[1] = header->kind;
    put16(message + 2, header->session);
    message[4] = header->sequence;
    message[5] = header->flags;
    put16(message + 6, header->offset);
    frame_put32(message + HEADER_SIZE + size, crc32(message, HEADER_SIZE + size));
    stuff(wire + 1, size + FRAME_OVERHEAD - 2u);
    wire[0] = 0u;
    wire[size + FRAME_OVERHEAD - 1u] = 0u;
    return size + FRAME_OVERHEAD;
}
