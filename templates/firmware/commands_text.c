/* SPDX-License-Identifier: MIT */
/* The commands that use the device's own tokenizer. docs/protocol.md lists their words. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_TEXT

enum { ENCODE_TEXT, ENCODE_START_AND_TEXT, ENCODE_FIRST_TURN, ENCODE_NEXT_TURN };
#define ENCODE_ARGUMENTS 4u

int command_encode(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words, *tokens = MODEL(text_tokens)(model);
    const uint32_t kind = words[0], first = words[1], system_size = words[2], size = words[3];
    const uint32_t room = 4u * (call->n_arguments - ENCODE_ARGUMENTS);
    const char *system = (const char *)(words + ENCODE_ARGUMENTS);
    int count = EDGELLM_ERROR_UNSUPPORTED;
    if (kind > ENCODE_NEXT_TURN || system_size > room || size > room - system_size
        || (system_size > 0u && system[system_size - 1u] != 0)) {
        return STATUS_MALFORMED;
    }
    if (kind < ENCODE_FIRST_TURN) {
        count = MODEL(encode)(model, system + system_size, size, kind == ENCODE_START_AND_TEXT,
            tokens, MODEL_CONSTANT(CONTEXT));
    }
#if MODEL_HAS_CHAT
    else {
        count = MODEL(encode_turn)(model, kind == ENCODE_FIRST_TURN, system_size ? system : NULL,
            system + system_size, size, tokens, MODEL_CONSTANT(CONTEXT));
    }
#endif
    if (count < 0) {
        return count;
    }
    words[call->n_results++] = (uint32_t)count;
    for (uint32_t i = first; i < (uint32_t)count && call->n_results < COMMAND_MOST_WORDS; i++) {
        words[call->n_results++] = tokens[i];
    }
    return EDGELLM_OK;
}

#define TEXT_ROOM (4u * (COMMAND_MOST_WORDS - 1u))

/* The first word counts the bytes, also those that there is no room for. */
static int append_text(void *user, const char *text, size_t size)
{
    uint32_t *words = (uint32_t *)user;
    for (size_t i = 0; i < size; i++, words[0]++) {
        if (words[0] < TEXT_ROOM) {
            ((char *)(words + 1))[words[0]] = text[i];
        }
    }
    return 0;
}

int command_decode(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words, *tokens = MODEL(text_tokens)(model);
    int status;
    if (call->n_arguments > MODEL_CONSTANT(CONTEXT)) {
        return EDGELLM_ERROR_FULL;
    }
    for (uint32_t i = 0; i < call->n_arguments; i++) {
        tokens[i] = words[i];
    }
    words[0] = 0u;
    status = MODEL(decode)(model, tokens, call->n_arguments, append_text, words);
    call->n_results = 1u + (words[0] + 3u) / 4u;
    return words[0] > TEXT_ROOM ? STATUS_MALFORMED : status;
}

#endif
