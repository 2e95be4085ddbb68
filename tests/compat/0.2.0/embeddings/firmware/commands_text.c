/* SPDX-License-Identifier: MIT */
/* The commands that use the device's own tokenizer. docs/protocol.md lists their words. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_TEXT

enum { ENCODE_TEXT, ENCODE_START_AND_TEXT, ENCODE_FIRST_TURN, ENCODE_NEXT_TURN };
#define ENCODE_ARGUMENTS 4u

/* The third and fourth words give the sizes of a system message with its zero, and of a text. */
static int holds_texts(const command_call *call)
{
    const uint32_t system_size = call->words[2], size = call->words[3];
    const uint32_t room = 4u * (call->n_arguments - ENCODE_ARGUMENTS);
    const char *system = (const char *)(call->words + ENCODE_ARGUMENTS);
    return system_size <= room && size <= room - system_size &&
           (system_size == 0u || system[system_size - 1u] == 0);
}

int command_feed_text(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    const char *system = (const char *)(words + ENCODE_ARGUMENTS);
    int count = EDGELLM_ERROR_UNSUPPORTED;
    if (!holds_texts(call)) {
        return STATUS_MALFORMED;
    }
    if (!words[1]) {
        count = MODEL(feed_text)(model, system + words[2], words[3]);
    }
#if MODEL_HAS_CHAT
    else {
        count = MODEL(feed_turn)(model, words[2] ? system : NULL, system + words[2], words[3]);
    }
#endif
    words[0] = (uint32_t)count;
    words[1] = MODEL(position)(model);
    call->n_results = 2u;
    return EDGELLM_OK;
}

int command_encode(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words, *tokens = MODEL(text_tokens)(model);
    const uint32_t kind = words[0], first = words[1], system_size = words[2], size = words[3];
    const char *system = (const char *)(words + ENCODE_ARGUMENTS);
    int count = EDGELLM_ERROR_UNSUPPORTED;
    if (kind > ENCODE_NEXT_TURN || !holds_texts(call)) {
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

typedef struct {
    char *bytes;
    uint32_t room, size; /* the size also counts what there is no room for */
    int halts;
} text_buffer;

/* The words of the call from `first` on. */
static text_buffer text_from(const command_call *call, uint32_t first, int halts)
{
    const text_buffer text = {(char *)(call->words + first), 4u * (COMMAND_MOST_WORDS - first), 0,
        halts};
    return text;
}

static int append_text(void *user, const char *text, size_t size)
{
    text_buffer *to = (text_buffer *)user;
    for (size_t i = 0; i < size; i++, to->size++) {
        if (to->size < to->room) {
            to->bytes[to->size] = text[i];
        }
    }
    return to->halts;
}

#define GENERATE_ARGUMENTS 9u
#define MOST_STOPS 3u

/* The stop strings must last, so the text follows them. */
int command_generate_text(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    const edgellm_sampler sampler = command_sampler(words + 1);
    text_buffer text = text_from(call, call->n_arguments, words[7] != 0u);
    const char *stops[MOST_STOPS + 1u], *at = (const char *)(words + GENERATE_ARGUMENTS);
    const uint32_t n_stops = words[8];
    if (n_stops > MOST_STOPS || call->n_arguments > COMMAND_MOST_WORDS) {
        return STATUS_MALFORMED;
    }
    for (uint32_t i = 0; i < n_stops; i++) {
        stops[i] = at;
        do {
            if (at == text.bytes) {
                return STATUS_MALFORMED;
            }
        } while (*at++);
    }
    stops[n_stops] = NULL;
    words[0] = (uint32_t)MODEL(generate_text)(model, command_sampler_or_null(&sampler), words[6],
        n_stops ? stops : NULL, append_text, &text);
    words[1] = MODEL(position)(model);
    words[2] = text.size;
    call->n_results = call->n_arguments + ((text.size < text.room ? text.size : text.room) + 3u) / 4u;
    return EDGELLM_OK;
}

int command_decode(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words, *tokens = MODEL(text_tokens)(model);
    text_buffer text = text_from(call, 1u, 0);
    int status;
    if (call->n_arguments > MODEL_CONSTANT(CONTEXT)) {
        return EDGELLM_ERROR_FULL;
    }
    for (uint32_t i = 0; i < call->n_arguments; i++) {
        tokens[i] = words[i];
    }
    status = MODEL(decode)(model, tokens, call->n_arguments, append_text, &text);
    words[0] = text.size;
    call->n_results = 1u + (text.size + 3u) / 4u;
    return text.size > text.room ? STATUS_MALFORMED : status;
}

#endif
