/* SPDX-License-Identifier: MIT */
/* The table of commands, and the two that describe the device. */
#include "commands.h"

#include "port.h"
#include "protocol.h"
#include "server.h"

enum {
    NEEDS_MODEL = 1,              /* refused if the model failed to start */
    AT_POSITION = 2 | NEEDS_MODEL /* and the first argument must be the model's position */
};

typedef struct {
    command_handler *handler;
    uint8_t command;
    uint8_t least_arguments;
    uint8_t conditions;
} command_row;

static command_handler command_hello, command_health;
#if MODEL_IS_UPDATABLE
static command_handler command_layout;
#endif

static const command_row rows[] = {
    {command_hello, COMMAND_HELLO, 0, 0},
    {command_health, COMMAND_HEALTH, 0, 0},
#if MODEL_IS_UPDATABLE
    {command_layout, COMMAND_LAYOUT, 0, 0},
#endif
    {command_check_weights, COMMAND_CHECK_WEIGHTS, 0, NEEDS_MODEL},
    {command_reset, COMMAND_RESET, 0, NEEDS_MODEL},
#if MODEL_IS_ENCODER
    {command_sentence, COMMAND_SENTENCE, 6, NEEDS_MODEL},
#else
    {command_feed, COMMAND_FEED, 2, AT_POSITION},
    {command_sample, COMMAND_SAMPLE, 6, AT_POSITION},
    {command_checksum, COMMAND_CHECKSUM, 1, AT_POSITION},
    {command_logits, COMMAND_LOGITS, 3, AT_POSITION},
    {command_logprobs, COMMAND_LOGPROBS, 2, AT_POSITION},
    {command_trace, COMMAND_TRACE, 2, AT_POSITION},
    {command_profile, COMMAND_PROFILE, 2, AT_POSITION},
    {command_generate, COMMAND_GENERATE, 8, AT_POSITION},
    {command_sliced, COMMAND_SLICED, 5, AT_POSITION},
#endif
    {command_misuse, COMMAND_MISUSE, 0, NEEDS_MODEL},
    {command_scramble, COMMAND_SCRAMBLE, 1, NEEDS_MODEL},
    {command_self_test, COMMAND_SELF_TEST, 1, NEEDS_MODEL},
#if MODEL_HAS_STEERING
    {command_limits, COMMAND_LIMITS, 0, 0},
    {command_rewind, COMMAND_REWIND, 2, AT_POSITION},
    {command_save, COMMAND_SAVE, 2, AT_POSITION},
    {command_restore, COMMAND_RESTORE, 2, AT_POSITION},
    {command_steer, COMMAND_STEER, 10, 0},
    {command_bias, COMMAND_BIAS, 1, 0},
    {command_mask, COMMAND_MASK, 1, 0},
    {command_draw, COMMAND_DRAW, 3, AT_POSITION},
#endif
#if MODEL_HAS_SPECULATION
    {command_speculation, COMMAND_SPECULATION, 0, NEEDS_MODEL},
    {command_feed_ahead, COMMAND_FEED_AHEAD, 3, AT_POSITION},
    {command_draw_run, COMMAND_DRAW_RUN, 4, AT_POSITION},
#endif
#if MODEL_HAS_TEXT
    {command_feed_text, COMMAND_FEED_TEXT, 4, AT_POSITION},
    {command_generate_text, COMMAND_GENERATE_TEXT, 9, AT_POSITION},
    {command_encode, COMMAND_ENCODE, 4, NEEDS_MODEL},
    {command_decode, COMMAND_DECODE, 0, NEEDS_MODEL},
#endif
#if MODEL_HAS_SCHEMA
    {command_read_answer, COMMAND_READ_ANSWER, 1, NEEDS_MODEL},
    {command_read_fields, COMMAND_READ_FIELDS, 1, NEEDS_MODEL},
#endif
#if MODEL_HAS_SCHEMA && !MODEL_IS_ENCODER
    {command_answer, COMMAND_ANSWER, 6, AT_POSITION},
    {command_steered_answer, COMMAND_STEERED_ANSWER, 7, AT_POSITION},
#endif
#if MODEL_CONSTANT(SCORE_ROWS) > 0
    {command_score, COMMAND_SCORE, 3, NEEDS_MODEL},
    {command_score_hidden, COMMAND_SCORE_HIDDEN, 1, NEEDS_MODEL},
    {command_score_logprobs, COMMAND_SCORE_LOGPROBS, 2, NEEDS_MODEL},
#endif
};
#define ROWS_END (rows + sizeof rows / sizeof rows[0])

static MODEL(context) *served;
static const void *served_weights;
static int start_status;

#if MODEL_HAS_GPU
#define WATCH MODEL(set_heartbeat) /* an observer would stop the GPU after every step */
static const char *backend = "cpu";

void commands_set_backend(const char *text)
{
    backend = text;
}
#else
#define WATCH MODEL(set_observer)
#endif

/* Writes the text, then zeros up to the next whole word. Returns that word. */
static uint32_t *put_text(uint32_t *words, const char *text)
{
    size_t size = 0;
    do {
        if (size % 4u == 0u) {
            words[size / 4u] = 0u;
        }
        ((char *)words)[size] = text[size];
    } while (text[size++] != 0);
    return words + (size + 3u) / 4u;
}

static int command_hello(MODEL(context) *model, command_call *call)
{
    const port_clock_info clock = port_clock();
    const int status = start_status == EDGELLM_OK ? MODEL(reset)(model) : start_status;
    uint32_t *word = call->words;
#if MODEL_HAS_SPECULATION
    if (status == EDGELLM_OK) { /* no session inherits another's settings */
        MODEL(set_speculation)(model, MODEL_CONSTANT(MAX_DRAFTS), 0);
    }
#endif
    *word++ = PROTOCOL_VERSION;
    word[0] = word[1] = 0u;
    for (const command_row *row = rows; row < ROWS_END; row++) {
        word[row->command / 32u] |= 1u << (row->command % 32u);
    }
    word += 2;
    *word++ = (uint32_t)status;
    *word++ = status == EDGELLM_OK ? MODEL(position)(model) : 0u;
    *word++ = COMMAND_MOST_WORDS;
    *word++ = MODEL_CONSTANT(CONTEXT);
    *word++ = MODEL_CONSTANT(VOCAB_SIZE);
    *word++ = MODEL_CONSTANT(PREFILL_CHUNK);
    *word++ = MODEL_CONSTANT(SCORE_ROWS);
    *word++ = MODEL_CONSTANT(STEP_COUNT);
    *word++ = MODEL_CONSTANT(WEIGHTS_SIZE);
    *word++ = clock.core_hz;
    *word++ = clock.ticks_per_s;
    *word++ = clock.tick_unit;
#if MODEL_IS_UPDATABLE
    put_text(word, !status ? MODEL(model_id)(model) : "00000000000000000000000000000000");
    word = put_text(word + 8, " " SERVED_NAME " " BOARD_NAME);
#else
    word = put_text(word, MODEL_CONSTANT(MODEL_ID) " " SERVED_NAME " " BOARD_NAME);
#endif
#if MODEL_HAS_GPU
    word = put_text(word, backend);
#endif
    call->n_results = (uint32_t)(word - call->words);
    return EDGELLM_OK;
}

static int command_health(MODEL(context) *model, command_call *call)
{
    (void)model;
    call->words[0] = firmware_stack_used();
    call->words[1] = port_dropped();
    call->words[2] = server_rejected();
    call->n_results = 3u;
    return EDGELLM_OK;
}

#if MODEL_IS_UPDATABLE
/* It answers even if the model did not start, so that a failed update can be made again. */
static int command_layout(MODEL(context) *model, command_call *call)
{
    (void)model;
    call->words[0] = (uint32_t)(uintptr_t)served_weights;
    put_text(call->words + 1, MODEL_CONSTANT(LAYOUT_ID));
    call->n_results = 9u;
    return EDGELLM_OK;
}
#endif

static void keep_alive(void *user, uint32_t step)
{
    (void)user;
    (void)step;
    server_keep_alive();
}

void commands_start(MODEL(context) *model, const void *weights, int status)
{
    served_weights = weights;
    served = model;
    start_status = status;
}

MODEL(context) *commands_model(void)
{
    return served;
}

int commands_run(uint8_t command, int quiet, command_call *call)
{
    const command_row *row = rows;
    uint64_t start;
    int status;
    while (row->command != command) {
        if (++row == ROWS_END) {
            return STATUS_UNKNOWN_COMMAND;
        }
    }
    if (call->n_arguments < row->least_arguments) {
        return STATUS_MALFORMED;
    }
    if ((row->conditions & NEEDS_MODEL) != 0) {
        if (start_status != EDGELLM_OK) {
            return start_status;
        }
        if (row->conditions == AT_POSITION && call->words[0] != MODEL(position)(served)) {
            return STATUS_POSITION;
        }
        WATCH(served, quiet ? NULL : keep_alive, NULL);
    }
    start = port_ticks();
    status = row->handler(served, call);
    call->ticks = server_ticks_since(start);
    return status;
}
