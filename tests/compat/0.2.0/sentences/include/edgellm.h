/* SPDX-License-Identifier: MIT */
/* Types and result codes that every edgellm export shares. */
#ifndef EDGELLM_H
#define EDGELLM_H

#include <stddef.h>
#include <stdint.h>

/* Arguments are checked before anything changes, so a context stays usable after any error. */
enum {
    EDGELLM_OK = 0,
    EDGELLM_PENDING = 1,           /* from step: the job needs more calls */
    EDGELLM_ERROR_ARGUMENT = -1,   /* a null pointer or a value out of range */
    EDGELLM_ERROR_ALIGNMENT = -2,  /* the weights or an arena are not on EDGELLM_ALIGNMENT */
    EDGELLM_ERROR_SIZE = -3,       /* the weights or an arena are too small */
    EDGELLM_ERROR_WEIGHTS = -4,    /* the weights belong to another export */
    EDGELLM_ERROR_DAMAGED = -5,    /* the weights fail their checksum */
    EDGELLM_ERROR_TOKEN = -6,      /* a token id is outside the vocabulary */
    EDGELLM_ERROR_FULL = -7,       /* the tokens do not fit the context; reset, or feed fewer */
    EDGELLM_ERROR_EMPTY = -8,      /* nothing has been fed or scored, so there is no result */
    EDGELLM_ERROR_BUSY = -9,       /* a job is under way, or this is a call from an observer */
    EDGELLM_ERROR_UNSUPPORTED = -10, /* the export was made without this feature */
    EDGELLM_ERROR_TEXT = -11,      /* the text is not UTF-8, or passes a limit of the tokenizer */
    EDGELLM_ERROR_PROCESSOR = -12, /* from init, before any other: it lacks the kernels' instructions */
    EDGELLM_ERROR_GPU = -13,       /* there is no usable GPU, or the one in use has failed */
    EDGELLM_ERROR_SCRATCH = -14,   /* another model has used the scratch of an open job; reset */
    EDGELLM_ERROR_CORE = -20,      /* from init, under EDGELLM_FAST: no second core answers */
    EDGELLM_ERROR_SNAPSHOT = -23,  /* it is another export's, or of tokens that the cache has lost */
    EDGELLM_ERROR_VOCABULARY = -24, /* the drafter has another vocabulary */
    EDGELLM_ERROR_SELF_TEST = -15  /* this build does not compute the golden checksums */
};

#define EDGELLM_ALIGNMENT 16
#define EDGELLM_MAX_TOP_K 64
#define EDGELLM_RECENT_TOKENS 64u /* how far back the repetition penalty looks */
#define EDGELLM_MAX_STOP_SIZE 32 /* bytes in a stop string */

/* Logits, log-probabilities and sampler settings are fixed point, with 16 fractional bits. */
#define EDGELLM_ONE 65536
#define EDGELLM_FIXED(value) ((uint32_t)((value) * 65536.0 + 0.5))

/* Memory that the caller lends to a model. */
typedef struct {
    void *memory;
    size_t size;
} edgellm_arena;

/* A sampler of all zeros is greedy. A draw depends only on the seed and the tokens fed. */
typedef struct {
    uint32_t temperature; /* fixed point; 0 is greedy */
    uint32_t top_k;       /* at most EDGELLM_MAX_TOP_K; 0 keeps every token */
    uint32_t top_p;       /* fixed point; 0 or EDGELLM_ONE keeps every token */
    uint32_t seed;
    uint32_t repetition_penalty; /* fixed point, from 1 to 16; 0 or EDGELLM_ONE is none */
} edgellm_sampler;

typedef struct {
    uint32_t token;
    int32_t value; /* fixed point: a bias, or a log-probability */
} edgellm_token_value;

/* More settings for a draw, in an export with --steering. All zeros change nothing. They act after
 * the repetition penalty, and before top-k and top-p. */
typedef struct {
    uint32_t min_p; /* fixed point: drops the tokens that are less likely than this times the best */
    /* Fixed point, from -2 to 2. A token's logit loses the first if it has been fed, and the second
     * for each time. That counts from the position `penalise_from`, over at most a context. */
    int32_t presence_penalty, frequency_penalty;
    uint32_t penalise_from;
    const edgellm_token_value *biases; /* added to logits */
    uint32_t n_biases;
    const uint32_t *allowed; /* null, or bit id % 32 of word id / 32 for each token; not all zero */
} edgellm_steering;

/* The types from here to edgellm_drafter are for an export with --speculation. */
#define EDGELLM_MAX_DRAFTS 15u

typedef struct {
    uint32_t max_drafts, row_cost; /* the settings that apply */
    uint32_t passes;               /* that have fed tokens since init, modulo 2^32 */
    uint32_t waiting;              /* drafts that have run, and may yet be fed */
} edgellm_speculation;

/* The token at a position p is ring[p % size]. The last `count` before `end` are there. */
typedef struct {
    const uint32_t *ring;
    uint32_t size;
    uint32_t start; /* the length of the export's prefix, which is never there */
    uint32_t end, count;
} edgellm_sequence;

typedef struct {
    edgellm_sequence sequence;
    const edgellm_sampler *sampler; /* that will draw the tokens; may be null */
    uint32_t row_cost;              /* as in set_speculation */
    uint32_t weights_size;          /* of the model that asks */
} edgellm_draft_request;

/* A model's as_drafter fills this in. For a drafter of your own, set the first three fields. */
typedef struct edgellm_drafter {
    /* Writes at most `most` guesses of the next tokens, and returns how many. */
    uint32_t (*draft)(struct edgellm_drafter *drafter, const edgellm_draft_request *request,
        uint32_t *drafts, uint32_t most);
    void *user;
    uint32_t vocabulary_id;
    /* The rest is private. */
    void *snapshot;
    uint32_t guessed_at, n_guesses, guesses[EDGELLM_MAX_DRAFTS];
    int32_t surprises[5];
    uint8_t kinds[EDGELLM_MAX_DRAFTS];
} edgellm_drafter;

enum {
    EDGELLM_MASK_CAUSAL = 0, /* each question runs as if it alone followed the state */
    EDGELLM_MASK_SET = 1     /* the state reads every question; attention goes both ways */
};

/* A state followed by questions. lengths[0] counts the state's tokens and each later entry a
 * question's. The arrays must stay valid until the job ends. */
typedef struct {
    const uint32_t *tokens;
    const uint32_t *lengths;
    uint32_t n_parts;
    uint32_t mask;
} edgellm_packed;

/* Receives each generated token. Return nonzero to stop. */
typedef int (*edgellm_token_callback)(void *user, uint32_t token);

/* Receives generated text: whole UTF-8 characters, with no zero after them. Return nonzero to
 * stop. */
typedef int (*edgellm_text_callback)(void *user, const char *text, size_t size);

/* Called each time a step of the model has finished. From here, a call that would run the model
 * or reset it gives EDGELLM_ERROR_BUSY. */
typedef void (*edgellm_observer)(void *user, uint32_t step);

/* A thread pool's entry: call task(job, first, end) on ranges that together cover 0 to count
 * once, in any order and on any threads, and return when all have finished. */
typedef void (*edgellm_task)(void *job, uint32_t first, uint32_t end);
typedef void (*edgellm_parallel)(void *user, edgellm_task task, void *job, uint32_t count);

#endif
