/* SPDX-License-Identifier: MIT */
/* The commands of an export with a schema. docs/protocol.md lists their words. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_SCHEMA

/* It can be larger than the buffer, so the host reads it in parts. */
static struct {
    MODEL(answer) answer;
    uint32_t tokens[MODEL_CONSTANT(ANSWER_MAX_TOKENS)];
    uint32_t n_tokens;
} latest;

#define ANSWER_WORDS ((uint32_t)sizeof latest.answer / 4u)

MODEL(answer) *commands_answer(void)
{
    return &latest.answer;
}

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
