/* SPDX-License-Identifier: MIT */
/* Which tokens may come next in an answer. */
#ifndef EL_MATCHER_H
#define EL_MATCHER_H

#include "el_grammar.h"

/* In a spaced answer the model chooses every token, so that it reads what it would have written. */
#ifdef EL_GRAMMAR_SPACED
#define EL_FORCES_TEXT 0
#else
#define EL_FORCES_TEXT 1
#endif

/* A token in the tables: the size of its text, three bytes of id * 4 + kind, and the text. Each
 * list is in the order of the ids, and holds the stop tokens, which have no text. */
typedef const uint8_t *el_token;

enum {
    EL_TOKEN_WALKED, /* allowed if the automaton takes its bytes */
    EL_TOKEN_PLAIN,  /* ASCII that needs no escape: allowed if the string has room */
    EL_TOKEN_STOP
};

static inline uint32_t el_token_size(el_token token)
{
    return token[0];
}

static inline uint32_t el_token_kind(el_token token)
{
    return token[1] & 3u;
}

static inline uint32_t el_token_id(el_token token)
{
    return (uint32_t)token[1] >> 2 | (uint32_t)token[2] << 6 | (uint32_t)token[3] << 14;
}

static inline const uint8_t *el_token_text(el_token token)
{
    return token + 4;
}

/* Goes through the tokens that are allowed at a spot, and the stop tokens. */
typedef struct {
    const el_grammar *grammar;
    const el_spot *spot;
    el_token next, end;
    uint32_t room; /* for plain characters */
    int in_text;
    int may_end; /* the stop tokens are allowed too */
} el_options;

static inline el_options el_options_at(const el_grammar *grammar, const el_spot *spot)
{
    const uint8_t *tables = (const uint8_t *)grammar;
    el_options options = {grammar, spot, tables + grammar->literal_tokens,
        tables + grammar->text_tokens, 0, 0, el_edge_for(grammar, spot, EL_END_BYTE) != NULL};
    for (const el_edge *edge = el_first_edge(grammar, spot); edge; edge = el_next_edge(edge)) {
        const el_rule *rule = el_rule_of(grammar, edge);
        if (rule->text_limit && el_is_open(grammar, spot, edge)) {
            options.in_text = 1;
            options.next = tables + grammar->text_tokens;
            options.end = tables + grammar->end;
            if (rule->action == EL_RAISE_COUNTER) {
                options.room = (uint32_t)rule->text_limit - spot->counters[rule->counter];
            }
        }
    }
    return options;
}

/* Null after the last. */
static inline el_token el_next_option(el_options *options)
{
    while (options->next != options->end) {
        const el_token token = options->next;
        const uint32_t size = el_token_size(token);
        options->next = el_token_text(token) + size;
        if (el_token_kind(token) == EL_TOKEN_PLAIN) {
            if (size <= options->room) {
                return token;
            }
        } else {
            el_spot spot = *options->spot;
            if (el_walk(options->grammar, &spot, el_token_text(token), size)) {
                return token;
            }
        }
    }
    return NULL;
}

/* `id` is one of the options that are left. */
static inline el_token el_find_token(const el_options *options, uint32_t id)
{
    el_token token = options->next;
    while (el_token_id(token) != id) {
        token = el_token_text(token) + el_token_size(token);
    }
    return token;
}

/* The open edge, if only one byte can come next; otherwise null. */
static inline const el_edge *el_only_edge(const el_grammar *grammar, const el_spot *spot)
{
    const el_edge *only = NULL;
    for (const el_edge *edge = el_first_edge(grammar, spot); edge; edge = el_next_edge(edge)) {
        if (el_is_open(grammar, spot, edge)) {
            if (only || edge->low != edge->high) {
                return NULL;
            }
            only = edge;
        }
    }
    return only;
}

static inline int el_is_over(const el_grammar *grammar, const el_spot *spot)
{
    const el_edge *only = el_only_edge(grammar, spot);
    return only && only->low == EL_END_BYTE;
}

/* Zero if only one text leads from here to the end. */
static inline int el_has_choice_left(const el_grammar *grammar, const el_spot *spot)
{
    el_spot ahead = *spot;
    const el_edge *only;
    while ((only = el_only_edge(grammar, &ahead)) != NULL && only->low != EL_END_BYTE) {
        el_follow(grammar, &ahead, only);
    }
    return only == NULL;
}

/* The longest allowed token, if no allowed token reaches a byte that has an alternative.
 * Otherwise null: the model must choose. */
static inline el_token el_forced_token(const el_grammar *grammar, const el_spot *spot)
{
    el_options options = el_options_at(grammar, spot);
    el_spot ahead = *spot;
    el_token longest = NULL;
    uint32_t forced = 0;
    if (!EL_FORCES_TEXT || !el_only_edge(grammar, spot)) {
        return NULL;
    }
    for (el_token token; (token = el_next_option(&options)) != NULL;) {
        for (; forced < el_token_size(token); forced++) {
            const el_edge *only = el_only_edge(grammar, &ahead);
            if (!only) {
                return NULL;
            }
            el_follow(grammar, &ahead, only);
            longest = token;
        }
    }
    return longest;
}

#endif
