/* SPDX-License-Identifier: MIT */
/* A schema's tables, and a walk through its automaton one byte at a time.
 *
 * The tables are one position-independent block on four bytes: el_grammar, the edges, the rules,
 * and two lists of tokens. A state is the index of its first edge, and 0 begins an answer.
 */
#ifndef EL_GRAMMAR_H
#define EL_GRAMMAR_H

#include "el_config.h"

/* How deep strings and arrays nest. An export sets what its schema needs. */
#ifndef EL_GRAMMAR_COUNTERS
#define EL_GRAMMAR_COUNTERS 33u
#endif

#define EL_END_BYTE 0u        /* follows a whole answer */
#define EL_LAST_EDGE 0x8000u  /* in el_edge.rule: the state has no more edges */

/* Offsets from the start of the tables. */
typedef struct {
    uint32_t rules;
    uint32_t literal_tokens; /* those that are tried outside strings */
    uint32_t text_tokens;    /* those that are tried inside */
    uint32_t end;
} el_grammar;

/* Takes a byte from `low` to `high`. A state's edges are in the order of their bytes. */
typedef struct {
    uint8_t low, high;
    uint16_t target;
    uint16_t rule;
} el_edge;

enum { EL_KEEP_COUNTER, EL_CLEAR_COUNTER, EL_RAISE_COUNTER, EL_ACCEPT /* target is a verdict */ };

/* An edge is open while its counter lies from `least` to `most`. */
typedef struct {
    uint8_t action, counter;
    uint16_t least, most;
    uint16_t text_limit; /* inside a string, the most characters that it may have */
} el_rule;

typedef struct {
    uint16_t state;
    uint16_t counters[EL_GRAMMAR_COUNTERS];
} el_spot;

static inline el_spot el_spot_at(uint16_t state)
{
    el_spot spot = {0, {0}};
    spot.state = state;
    return spot;
}

static inline const el_rule *el_rule_of(const el_grammar *grammar, const el_edge *edge)
{
    const void *rules = (const uint8_t *)grammar + grammar->rules;
    return (const el_rule *)rules + (edge->rule & ~EL_LAST_EDGE);
}

static inline const el_edge *el_first_edge(const el_grammar *grammar, const el_spot *spot)
{
    return (const el_edge *)(const void *)(grammar + 1) + spot->state;
}

/* Null after a state's last edge. */
static inline const el_edge *el_next_edge(const el_edge *edge)
{
    return edge->rule & EL_LAST_EDGE ? NULL : edge + 1;
}

static inline int el_is_open(const el_grammar *grammar, const el_spot *spot, const el_edge *edge)
{
    const el_rule *rule = el_rule_of(grammar, edge);
    const uint16_t count = spot->counters[rule->counter];
    return count >= rule->least && count <= rule->most;
}

/* The open edge that takes the byte, or null. */
static inline const el_edge *el_edge_for(const el_grammar *grammar, const el_spot *spot,
    uint8_t byte)
{
    const el_edge *edge = el_first_edge(grammar, spot);
    for (; edge && edge->low <= byte; edge = el_next_edge(edge)) {
        if (byte <= edge->high && el_is_open(grammar, spot, edge)) {
            return edge;
        }
    }
    return NULL;
}

static inline void el_follow(const el_grammar *grammar, el_spot *spot, const el_edge *edge)
{
    const el_rule *rule = el_rule_of(grammar, edge);
    if (rule->action == EL_CLEAR_COUNTER) {
        spot->counters[rule->counter] = 0;
    } else if (rule->action == EL_RAISE_COUNTER) {
        spot->counters[rule->counter]++;
    }
    spot->state = edge->target;
}

/* Moves over bytes, none of which is EL_END_BYTE. Returns 0 if no answer continues with them. */
static inline int el_walk(const el_grammar *grammar, el_spot *spot, const uint8_t *bytes,
    uint32_t size)
{
    for (uint32_t i = 0; i < size; i++) {
        const el_edge *edge = el_edge_for(grammar, spot, bytes[i]);
        if (!edge) {
            return 0;
        }
        el_follow(grammar, spot, edge);
    }
    return 1;
}

#endif
