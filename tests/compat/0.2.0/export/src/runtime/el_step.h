/* SPDX-License-Identifier: MIT */
/* What a model is made of: a const table of steps, each an op with its parameters. */
#ifndef EL_STEP_H
#define EL_STEP_H

#include "el_fast.h"
#include "el_math.h"

/* An export defines EL_FEATURES as those that its model has, and the compiler drops the rest. */
enum {
    EL_FEATURE_CENTER = 1 << 0,
    EL_FEATURE_HEAD_NORM = 1 << 1,
    EL_FEATURE_BLOCKS = 1 << 2,
    EL_FEATURE_PARTIAL_TILE = 1 << 3,
    EL_FEATURE_PARTIAL_ROPE = 1 << 4,
    EL_FEATURE_ANY_GATE = 1 << 5,
    EL_FEATURE_INT4 = 1 << 6,
    EL_FEATURE_INT8 = 1 << 7,
    EL_FEATURE_INT5 = 1 << 30,
    EL_FEATURE_CACHE_INT8 = 1 << 8,
    EL_FEATURE_CACHE_INT16 = 1 << 9,
    EL_FEATURE_WINDOW = 1 << 10,
    EL_FEATURE_SOFTCAP = 1 << 11,
    EL_FEATURE_MASK = 1 << 12,
    EL_FEATURE_ALIBI = 1 << 13,
    EL_FEATURE_SINK = 1 << 14,
    EL_FEATURE_SELECTION = 1 << 15,
    EL_FEATURE_LOGIT_SCALE = 1 << 16,
    EL_FEATURE_SCORING = 1 << 17,
    EL_FEATURE_PREFIX = 1 << 18,
    EL_FEATURE_ENDLESS = 1 << 19,
    EL_FEATURE_WIDE_EMBEDDING = 1 << 20,
    EL_FEATURE_SHARED_CACHE = 1 << 21,
    EL_FEATURE_HALF_GROUP = 1 << 22,
    EL_FEATURE_POSITIONS = 1 << 23,
    EL_FEATURE_SHARED_HEADS = 1 << 24,
    EL_FEATURE_TWO_GROUPS = 1 << 25,  /* rows of two whole groups, which may have their own loop */
    EL_FEATURE_WHOLE_GROUPS = 1 << 26 /* any other matrix with no half group */
};
#ifndef EL_FEATURES
#define EL_FEATURES (~0)
#endif
#define EL_USES(feature) (((EL_FEATURES) & EL_FEATURE_##feature) != 0)

/* Widths and counts in the step table. An export picks the narrowest type that holds them. */
#ifndef EL_COUNT_TYPE
#define EL_COUNT_TYPE uint32_t
#endif
typedef EL_COUNT_TYPE el_count;

/* An address is an offset, which is a multiple of 16, plus the number of a memory. */
typedef uint32_t el_address;
enum { EL_WEIGHTS, EL_HIDDEN /* the row that the head reads */, EL_SCRATCH };
#define EL_ARENA(index) (EL_SCRATCH + (index))
#define EL_AT(memory, offset) ((el_address)(offset) + (memory))
#define EL_NOWHERE 0u /* the weights' header, which no op reads */
#define EL_HEAD_INPUT_AT EL_AT(EL_HIDDEN, 0)
#ifndef EL_ARENA_COUNT
#define EL_ARENA_COUNT 2u
#endif
#define EL_COPIES(index) EL_ARENA(EL_ARENA_COUNT + (index))

/* A tensor has a row for each token. A row is block floating point: EL_HEADER words of which the
 * first is the exponent, then int32 mantissas in [-2^30, 2^30). Rows start on 16 bytes. */
#define EL_HEADER 4u

typedef struct {
    el_address at;
    el_count stride; /* words from one row to the next; 0 if every token has the same row */
    el_count start;  /* words from the row's start to the view's first mantissa */
} el_view;

typedef struct {
    el_address from, to;
    uint32_t words;
} el_copy;

/* Some tokens on their way through the steps. */
typedef struct {
    uint8_t *memory[EL_COPIES(EL_COPY_MEMORIES)];
    const uint32_t *tokens;
    const edgellm_packed *packed; /* null unless scoring */
    uint32_t position;            /* of row 0, modulo 2^32 */
    uint32_t cursor; /* the same for the caches: an endless run winds it back by whole rings */
    uint32_t first_row, end_row; /* the rows that the current step computes */
#if EL_PAGES
    const uint8_t *panel; /* null, or the step's matrix in RAM, from the tile `panel_tile` on */
    uint32_t panel_tile;
#endif
} el_pass;

/* `run` does the step's units from `first` to `end`. There is at least one. Units may run in any
 * order or at once. */
typedef struct {
    void (*run)(const void *params, const el_pass *pass, uint32_t first, uint32_t end);
    void (*finish)(const void *params, const el_pass *pass); /* after all units; may be null */
    uint32_t (*trace)(const void *params, const el_pass *pass, uint32_t row);
    uint32_t reads_cache; /* its cost is per key */
} el_op;

typedef struct {
    const el_op *op;
    const void *params;
    uint32_t cost;  /* about how many multiply-accumulates a unit takes for one row */
    el_count units; /* 0: the units are the rows */
#if EL_SPLITS_ROWS
    el_count parts; /* if not 0, `run_parts` can do a pass of one row as this many units */
    void (*run_parts)(const void *params, const el_pass *pass, uint32_t first, uint32_t end);
    el_address bulk; /* the matrix or cache that it reads, or EL_NOWHERE */
#endif
} el_step;

static inline void *el_memory(const el_pass *pass, el_address at)
{
    return pass->memory[at & 15u] + (at & ~15u);
}

/* For what is known to be in the weights, or in a copy of them. */
static inline const void *el_constant(const el_pass *pass, el_address at)
{
    return EL_COPY_MEMORIES != 0u ? el_memory(pass, at) : pass->memory[EL_WEIGHTS] + at;
}

/* The exponent of a step's weights. An updatable export's step has its own number instead. */
#ifdef EL_LAYOUT_ID
#define el_exponent(pass, field) ((const int32_t *)el_constant(pass, EL_EXPONENTS_AT))[field]
#else
#define el_exponent(pass, field) (field)
#endif

static inline int32_t *el_row(const el_pass *pass, const el_view *view, uint32_t row)
{
    return (int32_t *)el_memory(pass, view->at) + (size_t)row * view->stride;
}

/* The parameters of an op that writes ordinary rows begin with this. */
typedef struct {
    el_view view;
    el_count width;
} el_output;

static inline uint32_t el_trace_row(const void *params, const el_pass *pass, uint32_t row)
{
    const el_output *out = (const el_output *)params;
    const int32_t *words = el_row(pass, &out->view, row);
    uint32_t sum = (uint32_t)words[0];
    for (uint32_t i = 0; i < out->width; i++) {
        sum += el_hash(words[EL_HEADER + i], i);
    }
    return sum;
}

#endif
