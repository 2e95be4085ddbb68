/* SPDX-License-Identifier: MIT */
/* The commands that each make one call of the library. docs/protocol.md lists their words. */
#include "commands.h"
#include "protocol.h"

int command_check_weights(MODEL(context) *model, command_call *call)
{
    (void)call;
    return MODEL(check_weights)(model);
}

int command_reset(MODEL(context) *model, command_call *call)
{
    (void)call;
    return MODEL(reset)(model);
}

#if !MODEL_IS_ENCODER

int command_feed(MODEL(context) *model, command_call *call)
{
    return MODEL(feed)(model, call->words + 1, call->n_arguments - 1u);
}

edgellm_sampler command_sampler(const uint32_t *words)
{
    const edgellm_sampler sampler = {words[0], words[1], words[2], words[3], words[4]};
    return sampler;
}

const edgellm_sampler *command_sampler_or_null(const edgellm_sampler *sampler)
{
    const uint32_t any = sampler->temperature | sampler->top_k | sampler->top_p | sampler->seed |
                         sampler->repetition_penalty;
    return any ? sampler : NULL;
}

int command_sample(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    const edgellm_sampler sampler = command_sampler(words + 1);
    const int status = MODEL(sample)(model, &sampler, &words[0]);
    words[1] = MODEL(is_stop)(words[0]) != 0;
    call->n_results = 2u;
    return status;
}

int command_checksum(MODEL(context) *model, command_call *call)
{
    call->n_results = 1u;
    return MODEL(checksum)(model, call->words);
}

int command_logits(MODEL(context) *model, command_call *call)
{
    const uint32_t first = call->words[1], count = call->words[2];
    if (count > COMMAND_MOST_WORDS) {
        return STATUS_MALFORMED;
    }
    call->n_results = count;
    return MODEL(logits)(model, first, count, (int32_t *)call->words);
}

/* Moves the tokens after the first argument to the end of the buffer, clear of their results.
 * Returns null if there is no room for both. */
static const uint32_t *set_tokens_aside(command_call *call)
{
    const uint32_t count = call->n_arguments - 1u;
    uint32_t *tokens = call->words + COMMAND_MOST_WORDS - count;
    if (2u * count >= COMMAND_MOST_WORDS) {
        return NULL;
    }
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = call->words[1u + i];
    }
    call->n_results = count;
    return tokens;
}

int command_logprobs(MODEL(context) *model, command_call *call)
{
    const uint32_t *tokens = set_tokens_aside(call);
    if (tokens == NULL) {
        return STATUS_MALFORMED;
    }
    return MODEL(logprobs)(model, tokens, call->n_results, (int32_t *)call->words);
}

#endif
#if MODEL_CONSTANT(SCORE_ROWS) > 0

int command_packed(const uint32_t *words, uint32_t n_words, edgellm_packed *packed)
{
    uint32_t unclaimed = n_words - 2u;
    if (n_words < 2u) {
        return 0;
    }
    packed->mask = words[0];
    packed->n_parts = words[1];
    packed->lengths = words + 2;
    /* The library trusts the lengths, so they must describe exactly the words that came. */
    for (uint32_t part = 0; part < packed->n_parts; part++) {
        if (unclaimed == 0u || packed->lengths[part] >= unclaimed) {
            return 0;
        }
        unclaimed -= 1u + packed->lengths[part];
    }
    packed->tokens = packed->lengths + packed->n_parts;
    return unclaimed == 0u;
}

int command_score(MODEL(context) *model, command_call *call)
{
    edgellm_packed packed;
    if (!command_packed(call->words, call->n_arguments, &packed)) {
        return STATUS_MALFORMED;
    }
    return MODEL(score)(model, &packed);
}

int command_score_hidden(MODEL(context) *model, command_call *call)
{
    int32_t *results = (int32_t *)call->words;
    call->n_results = 1u + MODEL_CONSTANT(HIDDEN_SIZE);
    return MODEL(score_hidden)(model, call->words[0], results + 1, results);
}

int command_score_logprobs(MODEL(context) *model, command_call *call)
{
    const uint32_t row = call->words[0];
    const uint32_t *tokens = set_tokens_aside(call);
    if (tokens == NULL) {
        return STATUS_MALFORMED;
    }
    return MODEL(score_logprobs)(model, row, tokens, call->n_results, (int32_t *)call->words);
}

#endif
