/* SPDX-License-Identifier: MIT */
/* What the host can ask of the model. To add a command, number it in protocol.h, write its
 * handler, and give it a row in the table in commands.c. */
#ifndef EDGELLM_COMMANDS_H
#define EDGELLM_COMMANDS_H

#include "served_model.h"

/* Arguments and results share one buffer of COMMAND_BUFFER_WORDS little-endian words, so a
 * handler reads each argument before it writes over it. */
typedef struct {
    uint32_t *words;
    uint32_t n_arguments;
    uint32_t n_results;
    uint64_t ticks; /* what the handler took */
} command_call;

/* How much of the buffer one request or result may fill, since a frame's offset has 16 bits. */
#define COMMAND_MOST_WORDS (COMMAND_BUFFER_WORDS < 0x3FFFu ? COMMAND_BUFFER_WORDS : 0x3FFFu)

/* Returns the reply's status. */
typedef int command_handler(MODEL(context) *model, command_call *call);

/* `status` is what the model's init returned. */
void commands_start(MODEL(context) *model, const void *weights, int status);

/* The model that the commands work on. */
MODEL(context) *commands_model(void);

#if MODEL_HAS_GPU
/* What the model runs on, for HELLO: "cuda" or "cpu", a space, and the GPU or the reason. */
void commands_set_backend(const char *text);
#endif

/* A quiet command sends no "still working" frames, so its ticks are the model's alone. */
int commands_run(uint8_t command, int quiet, command_call *call);

/* commands_answer.c */
command_handler command_answer, command_read_answer, command_steered_answer, command_read_fields;
#if MODEL_HAS_SCHEMA
MODEL(answer) *commands_answer(void); /* where the latest answer is kept */
#endif

/* commands_jobs.c */
command_handler command_generate, command_sliced, command_self_test;
/* In place of a thread pool: uneven ranges, the last first. `user` counts the calls. */
void command_run_backwards(void *user, edgellm_task task, void *job, uint32_t count);

/* commands_misuse.c */
command_handler command_misuse, command_scramble;

/* commands_model.c */
edgellm_sampler command_sampler(const uint32_t *words);
/* Null for a sampler of five zero words, as an application would pass. */
const edgellm_sampler *command_sampler_or_null(const edgellm_sampler *sampler);
/* Returns zero unless the words are a mask, a number of parts, their lengths and their tokens. */
int command_packed(const uint32_t *words, uint32_t n_words, edgellm_packed *packed);
command_handler command_check_weights, command_reset, command_feed, command_sample,
    command_checksum, command_logits, command_logprobs;
command_handler command_score, command_score_hidden, command_score_logprobs;

/* commands_sentence.c */
command_handler command_sentence;

/* commands_speculation.c */
command_handler command_speculation, command_feed_ahead;

/* commands_steering.c */
command_handler command_limits, command_rewind, command_save, command_restore, command_steer,
    command_bias, command_mask, command_draw, command_draw_run;

/* commands_steps.c */
command_handler command_trace, command_profile;

/* commands_text.c */
command_handler command_encode, command_decode, command_feed_text, command_generate_text;

#endif
