/* SPDX-License-Identifier: MIT */
/* Reads text as normalised characters, from any place and without copying it.
 *
 * The text is a few spans of valid UTF-8, read as one. A cursor is a byte offset; under NFC it is
 * a cluster's offset, shifted left to make room for an index into that cluster.
 */
#ifndef EL_TEXT_SCANNER_H
#define EL_TEXT_SCANNER_H

#include "el_nfc.h"

EL_BEGIN_COMPACT

#define EL_CURSOR_BITS (EL_TEXT_HAS(EL_TEXT_NFC) ? EL_CLUSTER_BITS : 0u)
#define EL_TEXT_END 0x110000u /* the character that follows the last one */

typedef struct {
    const el_tokenizer *tables;
    const el_string *spans;
    uint32_t end;           /* the offset at which the normaliser's input ends */
    uint32_t stop;          /* the cursor at which reading ends */
    el_cluster cluster;     /* the last cluster that was read */
    uint32_t cluster_start; /* its offsets */
    uint32_t cluster_end;
    int overflowed;         /* a cluster was too long */
} el_scanner;

/* Makes the bytes before offset `end` the normaliser's input. */
static void el_scanner_limit(el_scanner *scanner, uint32_t end)
{
    scanner->end = end;
    scanner->stop = end << EL_CURSOR_BITS;
    scanner->cluster_start = EL_TEXT_NONE;
}

static const uint8_t *el_scanner_bytes(const el_scanner *scanner, uint32_t offset)
{
    const el_string *span = scanner->spans;
    while (EL_TEXT_HAS(EL_TEXT_CHAT) && offset >= span->size) {
        offset -= span->size;
        span++;
    }
    return span->bytes + offset;
}

/* The character at `*offset`, as it stands. Moves `*offset` past it. */
static uint32_t el_read_raw(const el_scanner *scanner, uint32_t *offset)
{
    if (*offset >= scanner->end) {
        return EL_TEXT_END;
    }
    return el_utf8_read(el_scanner_bytes(scanner, *offset), offset);
}

static void el_read_cluster(el_scanner *scanner, uint32_t offset)
{
    int status = EL_NFC_ADDED;
    scanner->cluster_start = offset;
    scanner->cluster.count = 0;
    while (status == EL_NFC_ADDED && offset < scanner->end) {
        status = el_nfc_add(scanner->tables, &scanner->cluster, el_read_raw(scanner, &offset));
        if (status != EL_NFC_ENDED) {
            scanner->cluster_end = offset;
        }
    }
    scanner->overflowed |= status == EL_NFC_OVERFLOW;
    el_nfc_compose(scanner->tables, &scanner->cluster);
}

/* The normalised character at `*cursor`. Moves `*cursor` past it. */
static uint32_t el_read(el_scanner *scanner, uint32_t *cursor)
{
    uint32_t offset = *cursor >> EL_CURSOR_BITS;
    uint32_t index = *cursor - (offset << EL_CURSOR_BITS);
    uint32_t character;
    if (*cursor >= scanner->stop) {
        return EL_TEXT_END;
    }
    while (EL_TEXT_HAS(EL_TEXT_SQUEEZE) && offset + 1 < scanner->end &&
           *el_scanner_bytes(scanner, offset) == ' ' &&
           *el_scanner_bytes(scanner, offset + 1) == ' ') {
        offset++;
    }
    if (EL_TEXT_HAS(EL_TEXT_NFC)) {
        if (scanner->cluster_start != offset) {
            el_read_cluster(scanner, offset);
        }
        character = scanner->cluster.characters[index++];
        *cursor = index < scanner->cluster.count ? (offset << EL_CLUSTER_BITS) + index
                                                : scanner->cluster_end << EL_CLUSTER_BITS;
    } else {
        character = el_read_raw(scanner, &offset);
        *cursor = offset;
    }
    return EL_TEXT_HAS(EL_TEXT_SPACE_MARK) && character == 0x2581 ? (uint32_t)' ' : character;
}

EL_END_COMPACT

#endif
