/* SPDX-License-Identifier: MIT */
/* UTF-8, by table 3-7 of the Unicode standard. */
#ifndef EL_UTF8_H
#define EL_UTF8_H

#include <stdint.h>

#include "el_compact.h"

EL_BEGIN_COMPACT

#define EL_TEXT_MAX_SIZE (1u << 24) /* per span, so that a scanner's cursors fit 32 bits */

/* The size of a C string, or EL_TEXT_MAX_SIZE if it is at least that long. */
static uint32_t el_text_length(const char *text)
{
    uint32_t size = 0;
    while (size < EL_TEXT_MAX_SIZE && text[size] != 0) {
        size++;
    }
    return size;
}

/* The size of the character that begins with this byte, or 0 if none does. */
static uint32_t el_utf8_size(uint32_t lead)
{
    if (lead < 0xC2) {
        return lead < 0x80 ? 1 : 0;
    }
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
}

/* Whether `byte` may stand at `index` (1 to 3) in a character that begins with `lead`. The limits
 * on the second byte rule out overlong forms, surrogates and values above U+10FFFF. */
static int el_utf8_continues(uint32_t lead, uint32_t index, uint32_t byte)
{
    uint32_t low = 0x80;
    uint32_t high = 0xBF;
    if (index == 1) {
        low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : low;
        high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : high;
    }
    return byte >= low && byte <= high;
}

static int el_utf8_is_valid(const uint8_t *bytes, uint32_t size)
{
    uint32_t at = 0;
    while (at < size) {
        uint32_t length = el_utf8_size(bytes[at]);
        uint32_t i;
        if (length == 0 || length > size - at) {
            return 0;
        }
        for (i = 1; i < length; i++) {
            if (!el_utf8_continues(bytes[at], i, bytes[at + i])) {
                return 0;
            }
        }
        at += length;
    }
    return 1;
}

/* Reads one character of valid text, and adds its size to `*at`. */
static uint32_t el_utf8_read(const uint8_t *bytes, uint32_t *at)
{
    uint32_t size = el_utf8_size(bytes[0]);
    uint32_t character = size == 1 ? bytes[0] : bytes[0] & (0x7Fu >> size);
    uint32_t i;
    for (i = 1; i < size; i++) {
        character = character << 6 | (bytes[i] & 0x3Fu);
    }
    *at += size;
    return character;
}

/* Writes one character, and returns its size. */
static inline uint32_t el_utf8_write(uint8_t *bytes, uint32_t character)
{
    uint32_t size = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    uint32_t i;
    for (i = size - 1; i > 0; i--) {
        bytes[i] = (uint8_t)(0x80 | (character & 0x3F));
        character >>= 6;
    }
    bytes[0] = (uint8_t)(size == 1 ? character : 0xFF00u >> size | character);
    return size;
}

EL_END_COMPACT

#endif
