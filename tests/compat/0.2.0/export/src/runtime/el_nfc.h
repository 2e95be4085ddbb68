/* SPDX-License-Identifier: MIT */
/* Unicode's composed normal form (UAX #15), one cluster at a time. A cluster is a character and
 * everything after it that could be reordered or composed with it.
 *
 * `decomposed` lists the characters that decompose, and `decompositions` their strings. Entry i of
 * `firsts` (ascending) and of `seconds` compose to entry i of `composites`. Hangul is arithmetic,
 * and its syllables are never decomposed, because they would only compose again.
 */
#ifndef EL_NFC_H
#define EL_NFC_H

#include "el_text_tables.h"
#include "el_utf8.h"

EL_BEGIN_COMPACT

#define EL_CLUSTER_BITS 6u
#define EL_CLUSTER_LIMIT (1u << EL_CLUSTER_BITS)

/* Values of `marks`. Higher ones are the combining classes, in their order. */
enum { EL_MARK_BASE = 0, EL_MARK_JOINING_BASE = 1 };

enum { EL_NFC_ADDED, EL_NFC_ENDED, EL_NFC_OVERFLOW };

typedef struct {
    uint32_t *characters; /* [EL_CLUSTER_LIMIT] */
    uint32_t count;
} el_cluster;

static uint32_t el_nfc_mark(const el_tokenizer *tables, uint32_t character)
{
    return character < 0x300 ? 0 : el_column_property(tables, &tables->marks, 8, character);
}

static int el_nfc_insert(const el_tokenizer *tables, el_cluster *cluster, uint32_t character)
{
    uint32_t mark = el_nfc_mark(tables, character);
    uint32_t at = cluster->count;
    if (at == EL_CLUSTER_LIMIT) {
        return EL_NFC_OVERFLOW;
    }
    while (at > 0 && mark > EL_MARK_JOINING_BASE &&
           el_nfc_mark(tables, cluster->characters[at - 1]) > mark) {
        cluster->characters[at] = cluster->characters[at - 1];
        at--;
    }
    cluster->characters[at] = character;
    cluster->count++;
    return EL_NFC_ADDED;
}

/* Adds a character's decomposition in canonical order, unless it begins the next cluster. */
static int el_nfc_add(const el_tokenizer *tables, el_cluster *cluster, uint32_t character)
{
    uint32_t rank = character < 0xC0 ? 0 : el_column_rank(tables, &tables->decomposed, character);
    uint32_t at = 0;
    el_string parts = {NULL, 0};
    int status;
    if (rank > 0 && el_column_at(tables, &tables->decomposed, rank - 1) == character) {
        parts = el_text_string(tables, el_column_at(tables, &tables->decompositions, rank - 1));
        character = el_utf8_read(parts.bytes, &at);
    }
    if (cluster->count > 0 && el_nfc_mark(tables, character) == EL_MARK_BASE) {
        return EL_NFC_ENDED;
    }
    status = el_nfc_insert(tables, cluster, character);
    while (at < parts.size) {
        status = el_nfc_insert(tables, cluster, el_utf8_read(parts.bytes + at, &at));
    }
    return status;
}

/* What two characters compose to, or 0. Section 3.12 of the standard defines Hangul. */
static uint32_t el_nfc_composite(const el_tokenizer *tables, uint32_t first, uint32_t second)
{
    uint32_t rank = el_column_rank(tables, &tables->firsts, first);
    if (first - 0x1100 < 19 && second - 0x1161 < 21) {
        return 0xAC00 + ((first - 0x1100) * 21 + second - 0x1161) * 28;
    }
    if (first - 0xAC00 < 11172 && second - 0x11A8 < 27 && (first - 0xAC00) % 28 == 0) {
        return first + second - 0x11A7;
    }
    while (rank-- > 0 && el_column_at(tables, &tables->firsts, rank) == first) {
        if (el_column_at(tables, &tables->seconds, rank) == second) {
            return el_column_at(tables, &tables->composites, rank);
        }
    }
    return 0;
}

static void el_nfc_compose(const el_tokenizer *tables, el_cluster *cluster)
{
    uint32_t *characters = cluster->characters;
    uint32_t base = 0;
    uint32_t between = 0; /* the class of the last mark that was kept after the base */
    uint32_t kept = 1;
    uint32_t i;
    for (i = 1; i < cluster->count; i++) {
        uint32_t mark = el_nfc_mark(tables, characters[i]);
        uint32_t composite = 0;
        if (between == 0 || between < mark) {
            composite = el_nfc_composite(tables, characters[base], characters[i]);
        }
        if (composite != 0) {
            characters[base] = composite;
            continue;
        }
        between = mark > EL_MARK_JOINING_BASE ? mark : 0;
        base = between == 0 ? kept : base;
        characters[kept++] = characters[i];
    }
    cluster->count = kept;
}

EL_END_COMPACT

#endif
