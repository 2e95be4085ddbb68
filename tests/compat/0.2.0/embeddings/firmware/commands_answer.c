/* SPDX-License-Identifier: MIT */
/* The commands of an export with a schema. docs/protocol.md lists their words. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_SCHEMA

/* It can be larger than the buffer, so the host reads it in parts. */
static struct {
    MODEL(answer) answer;
#if MODEL_IS_ENCODER
    uint32_t tokens[1]; /* it has none */
#else
    uint32_t tokens[MODEL_CONSTANT(ANSWER_MAX_TOKENS)];
#endif
    uint32_t n_tokens;
} latest;

#define ANSWER_WORDS ((uint32_t)sizeof latest.answer / 4u)

MODEL(answer) *commands_answer(void)
{
    return &latest.answer;
}

#if !MODEL_IS_ENCODER

static int keep_token(void *user, uint32_t token)
{
    (void)user;
    latest.tokens[latest.n_tokens++] = token;
    return 0;
}

int command_answer(MODEL(context) *model, command_call *call)
{
    const edgellm_sampler sampler = command_sampler(call->words + 1);
    int result;
    latest.n_tokens = 0u;
    result = MODEL(generate_answer)(model, &sampler, &latest.answer, keep_token, NULL);
    call->words[0] = latest.n_tokens;
    call->words[1] = MODEL(position)(model);
    call->n_results = 2u;
    return result < 0 ? result : EDGELLM_OK;
}

typedef struct {
    edgellm_sampler sampler;
    const uint32_t *seeds, *end;
    uint32_t halt_after;
} steering;

/* A new seed for each token lets the host choose the answer, and so reach every value. */
static int steer(void *user, uint32_t token)
{
    steering *wheel = (steering *)user;
    keep_token(NULL, token);
    if (wheel->seeds < wheel->end) {
        wheel->sampler.seed = *wheel->seeds++;
    }
    return latest.n_tokens == wheel->halt_after;
}

int command_steered_answer(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    steering wheel = {command_sampler(words + 1), words + 7, words + call->n_arguments, words[6]};
    for (size_t i = 0; i < sizeof latest.answer; i++) {
        ((uint8_t *)&latest.answer)[i] = 0xA5u; /* an application's struct may hold anything */
    }
    latest.n_tokens = 0u;
    words[0] = (uint32_t)MODEL(generate_answer)(model, command_sampler_or_null(&wheel.sampler),
        &latest.answer, wheel.halt_after ? steer : NULL, &wheel);
    words[1] = MODEL(position)(model);
    words[2] = latest.n_tokens;
    call->n_results = 3u;
    return EDGELLM_OK;
}

#endif

/* A page of the words that answer_fields.h reports. */
typedef struct {
    command_call *call;
    uint32_t to_skip;
} field_list;

static void put_word(field_list *list, uint32_t word)
{
    if (list->to_skip > 0u) {
        list->to_skip--;
    } else if (list->call->n_results < COMMAND_MOST_WORDS) {
        list->call->words[list->call->n_results++] = word;
    }
}

#include "answer_fields.h"

int command_read_fields(MODEL(context) *model, command_call *call)
{
    field_list list = {call, call->words[0]};
    (void)model;
    put_answer(&list, &latest.answer);
    return EDGELLM_OK;
}

int command_read_answer(MODEL(context) *model, command_call *call)
{
    const uint32_t end = ANSWER_WORDS + latest.n_tokens;
    (void)model;
    for (uint32_t at = call->words[0]; at < end && call->n_results < COMMAND_MOST_WORDS; at++) {
        const uint8_t *from = at < ANSWER_WORDS ? (const uint8_t *)&latest.answer + 4u * at
                                                : (const uint8_t *)&latest.tokens[at - ANSWER_WORDS];
        uint8_t *to = (uint8_t *)&call->words[call->n_results++];
        for (uint32_t i = 0; i < 4u; i++) {
            to[i] = from[i];
        }
    }
    return EDGELLM_OK;
}

#endif
