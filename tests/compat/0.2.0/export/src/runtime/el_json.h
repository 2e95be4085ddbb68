/* SPDX-License-Identifier: MIT */
/* The steps with which generated code reads an answer into its struct.
 *
 * The automaton has accepted the text, so nothing here checks it again.
 */
#ifndef EL_JSON_H
#define EL_JSON_H

#include "el_grammar.h"

typedef struct {
    const el_grammar *grammar;
    const char *at; /* in text that ends with a zero */
} el_json;

/* The length of `word` if the text begins with it, or else 0. */
static inline uint32_t el_json_match(const char *text, const char *word)
{
    uint32_t size = 0;
    while (word[size] && word[size] == text[size]) {
        size++;
    }
    return word[size] ? 0u : size;
}

/* Moves over `word` if it comes next. */
static inline int el_json_take(el_json *json, const char *word)
{
    const uint32_t size = el_json_match(json->at, word);
    json->at += size;
    return size != 0u;
}

/* Moves over a field's key and colon if they come next, or after a comma. */
static inline int el_json_key(el_json *json, const char *key)
{
    el_json_take(json, ",");
    return el_json_take(json, key);
}

/* Each of the `words` ends with a zero, and an empty one ends the list. The longest match wins,
 * since 1 also begins 10. */
static inline uint32_t el_json_option(el_json *json, const char *words)
{
    uint32_t best = 0, best_size = 0;
    for (uint32_t index = 0; *words; index++) {
        const uint32_t size = el_json_match(json->at, words);
        if (size > best_size) {
            best = index;
            best_size = size;
        }
        while (*words++) {
        }
    }
    json->at += best_size;
    return best;
}

static inline int el_json_at_digit(const el_json *json)
{
    return *json->at >= '0' && *json->at <= '9';
}

/* The number times 10^decimals. */
static inline int64_t el_json_number(el_json *json, uint32_t decimals)
{
    const int negative = el_json_take(json, "-");
    int64_t value = 0;
    while (el_json_at_digit(json)) {
        value = value * 10 + (*json->at++ - '0');
    }
    el_json_take(json, ".");
    for (; decimals; decimals--) {
        value = value * 10 + (el_json_at_digit(json) ? *json->at++ - '0' : 0);
    }
    return negative ? -value : value;
}

static inline char el_json_unescape(char letter)
{
    switch (letter) {
    case 'b': return '\b';
    case 'f': return '\f';
    case 'n': return '\n';
    case 'r': return '\r';
    case 't': return '\t';
    default: return letter;
    }
}

/* `out` is already zeros, so the string ends by itself. */
static inline void el_json_text(el_json *json, char *out)
{
    const char *at = json->at + 1;
    for (; *at != '"'; at++) {
        *out++ = *at == '\\' ? el_json_unescape(*++at) : *at;
    }
    json->at = at + 1;
}

/* Which alternative of an anyOf comes next. `selector` is the state that begins to tell. */
static inline uint16_t el_json_alternative(const el_json *json, uint16_t selector)
{
    el_spot spot = el_spot_at(selector);
    for (const char *at = json->at;; at++) {
        const el_edge *edge = el_edge_for(json->grammar, &spot, (uint8_t)*at);
        if (el_rule_of(json->grammar, edge)->action == EL_ACCEPT) {
            return edge->target;
        }
        el_follow(json->grammar, &spot, edge);
    }
}

#endif
