/* SPDX-License-Identifier: MIT */
/* What a trained encoder knows: its schema as tables of code, and what it learnt as data. */
#ifndef EL_COMMANDS_TABLES_H
#define EL_COMMANDS_TABLES_H

#include "el_compact.h"
#include "el_job.h"

#define EL_WORD_FEATURES 12u
#define EL_TEXT_BYTES (16u * EL_CONTEXT)
#define EL_KNOTS 31u
#define EL_IMPLIED 8u
#define EL_SOME(count) ((count) + !(count)) /* C has no empty arrays */

/* In the weights. edgellm/codegen/commands.py packs it. */
typedef struct {
    int64_t implied[EL_SOME(EL_NUMBER_SLOTS)][EL_IMPLIED]; /* what a number can be, unsaid */
    uint32_t n_implied[EL_SOME(EL_NUMBER_SLOTS)];
    uint32_t threshold, calibration[EL_KNOTS];
    uint32_t n_pieces, pieces[EL_PIECE_ROWS]; /* hashes, in order: the nth has the nth row */
} el_learnt;

enum { EL_CONSTANTS, EL_NUMBER, EL_QUOTE };

/* One of the things that a field can be. An offset is into the answer, and 0 stands for none. */
typedef struct {
    int64_t low, high;     /* a number's bounds, or a quote's in characters */
    const char *spellings; /* of the constants as JSON, each with a zero after it */
    uint32_t at, count_at; /* of the value or an array's first item, and of an array's count */
    uint16_t first_outcome, n_outcomes;
    uint16_t least_items, most_items;
    uint8_t kind, size, decimals;
} el_form;

typedef struct {
    const char *opening, *key; /* the braces and keys of the objects around it, then its own key */
    uint32_t flag_at, kind_at;
    uint16_t first_choice, n_outcomes; /* without those for implied values */
    uint16_t first_form, n_forms;
    uint8_t slot;    /* from 1, if it can be read from the sentence: that is its last outcome */
    uint8_t implied; /* from 1, if it is a number */
    uint8_t is_array, n_closed; /* the objects that end after it */
} el_field;

typedef struct {
    uint16_t start, end; /* in bytes */
} el_range;

/* The search for one slot's spans. */
typedef struct {
    int32_t doubt;     /* what beginning a span costs */
    int32_t within[2]; /* the two best scores that end in a span of it */
    uint16_t only;     /* from 1: the one word that may begin a span */
    uint16_t is_single;
} el_slot;

/* In the state arena. The context has the number of words, and the text's size plus one. */
typedef struct {
    edgellm_packed packed;
    EL_API(answer) *answer;
    uint32_t rows, stage, next, checksum;
    int32_t margin; /* by which the best tags beat the next best */
    int32_t choices[EL_VOCAB_SIZE];
    el_slot slots[EL_SOME(EL_SLOTS)];
    uint32_t features[EL_CONTEXT][EL_WORD_FEATURES];
    el_range words[EL_CONTEXT];
    uint8_t meanings[EL_CONTEXT]; /* as parts of a number */
    uint8_t winners[EL_CONTEXT], tags[EL_CONTEXT], continues[EL_CONTEXT][EL_SOME(EL_SLOTS)];
    uint8_t text[EL_TEXT_BYTES];
} el_sentence;

EL_STATIC_ASSERT(the_sentence_fits, sizeof(el_sentence) <= EL_COMMANDS_STATE_BYTES);

static inline const el_learnt *el_learnt_of(const el_context *ctx)
{
    return (const el_learnt *)(const void *)(ctx->weights + EL_COMMANDS_AT);
}

static inline el_sentence *el_sentence_of(const el_context *ctx)
{
    const el_address at = EL_COMMANDS_STATE_AT;
    return (el_sentence *)(void *)(ctx->arenas[(at & 15u) - EL_SCRATCH] + (at & ~15u));
}

#endif
