/* SPDX-License-Identifier: MIT */
/* Going back, and draws whose settings stay here, so that each token takes one short request. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_STEERING

#define MASK_WORDS ((MODEL_CONSTANT(VOCAB_SIZE) + 31u) / 32u)
#define SNAPSHOT_BYTES MODEL_CONSTANT(SNAPSHOT_SIZE)

enum { MASK_FROM_NONE, MASK_FROM_ALL };

static edgellm_sampler kept_sampler;
static edgellm_steering kept_steering;
static edgellm_token_value kept_biases[SERVED_BIASES];
static uint32_t kept_mask[MASK_WORDS];
static uint32_t snapshots[SERVED_SNAPSHOTS * (SNAPSHOT_BYTES / 4u) + EDGELLM_ALIGNMENT / 4u];

/* Null if there is no such slot. */
static uint32_t *snapshot_in(uint32_t slot)
{
    uint32_t *first = snapshots + (0u - (uintptr_t)snapshots) % EDGELLM_ALIGNMENT / 4u;
    const uint32_t n_slots = SERVED_SNAPSHOTS;
    return slot < n_slots ? first + (size_t)slot * (SNAPSHOT_BYTES / 4u) : NULL;
}

int command_limits(MODEL(context) *model, command_call *call)
{
    (void)model;
    call->words[0] = MODEL_CONSTANT(REWINDS);
    call->words[1] = SERVED_SNAPSHOTS;
    call->words[2] = SERVED_BIASES;
    call->n_results = 3u;
    return EDGELLM_OK;
}

int command_rewind(MODEL(context) *model, command_call *call)
{
    return MODEL(rewind)(model, call->words[1]);
}

int command_save(MODEL(context) *model, command_call *call)
{
    return MODEL(save)(model, snapshot_in(call->words[1]), SNAPSHOT_BYTES);
}

int command_restore(MODEL(context) *model, command_call *call)
{
    const int status = MODEL(restore)(model, snapshot_in(call->words[1]), SNAPSHOT_BYTES);
    call->words[0] = MODEL(position)(model);
    call->n_results = 1u;
    return status;
}

int command_steer(MODEL(context) *model, command_call *call)
{
    const uint32_t *words = call->words;
    (void)model;
    if (words[9] > SERVED_BIASES) {
        return STATUS_MALFORMED;
    }
    kept_sampler = command_sampler(words);
    kept_steering.min_p = words[5];
    kept_steering.presence_penalty = (int32_t)words[6];
    kept_steering.frequency_penalty = (int32_t)words[7];
    kept_steering.penalise_from = words[8];
    kept_steering.biases = kept_biases;
    kept_steering.n_biases = words[9];
    return EDGELLM_OK;
}

int command_bias(MODEL(context) *model, command_call *call)
{
    const uint32_t first = call->words[0], count = call->n_arguments / 2u;
    (void)model;
    if (call->n_arguments % 2u == 0u || first > SERVED_BIASES || count > SERVED_BIASES - first) {
        return STATUS_MALFORMED;
    }
    for (uint32_t i = 0; i < count; i++) {
        kept_biases[first + i].token = call->words[1u + 2u * i];
        kept_biases[first + i].value = (int32_t)call->words[2u + 2u * i];
    }
    return EDGELLM_OK;
}

/* After the base come runs: the index of a word plus 2^20 times their number, then the words. */
int command_mask(MODEL(context) *model, command_call *call)
{
    const uint32_t *word = call->words + 1, *const end = call->words + call->n_arguments;
    (void)model;
    for (uint32_t i = 0; call->words[0] <= MASK_FROM_ALL && i < MASK_WORDS; i++) {
        kept_mask[i] = call->words[0] == MASK_FROM_ALL ? UINT32_MAX : 0u;
    }
    while (word < end) {
        const uint32_t first = *word & 0xFFFFFu, count = *word++ >> 20;
        if (first + count > MASK_WORDS || count > (uint32_t)(end - word)) {
            return STATUS_MALFORMED;
        }
        for (uint32_t i = 0; i < count; i++) {
            kept_mask[first + i] = *word++;
        }
    }
    return EDGELLM_OK;
}

int command_draw(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    const uint32_t n_logprobs = words[2];
    int status = EDGELLM_OK;
    if (n_logprobs > (COMMAND_MOST_WORDS - 2u) / 2u) {
        return STATUS_MALFORMED;
    }
    kept_steering.allowed = words[1] ? kept_mask : NULL;
    if (call->n_arguments > 3u) {
#if MODEL_HAS_SPECULATION
        status = MODEL(feed_ahead)(model, words + 3, call->n_arguments - 3u, NULL);
#else
        status = MODEL(feed)(model, words + 3, call->n_arguments - 3u);
#endif
    }
    if (status == EDGELLM_OK) {
        status = MODEL(sample_steered)(model, &kept_sampler, &kept_steering, &words[0],
            (edgellm_token_value *)(void *)(words + 2), n_logprobs);
    }
    words[1] = MODEL(is_stop)(words[0]) != 0;
    call->n_results = 2u + 2u * n_logprobs;
    return status;
}

#if MODEL_HAS_SPECULATION
int command_draw_run(MODEL(context) *model, command_call *call)
{
    const uint32_t count = call->words[1], n_logprobs = call->words[2];
    const uint32_t size = 2u + 2u * n_logprobs;
    uint32_t token = call->words[3];
    int status = EDGELLM_OK;
    if (n_logprobs > (COMMAND_MOST_WORDS - 2u) / 2u || count > COMMAND_MOST_WORDS / size) {
        return STATUS_MALFORMED;
    }
    kept_steering.allowed = NULL;
    for (uint32_t *row = call->words; !status && call->n_results < count * size; row += size) {
        status = MODEL(feed_ahead)(model, &token, 1, NULL);
        status = status ? status
                        : MODEL(sample_steered)(model, &kept_sampler, &kept_steering, &token,
                              (edgellm_token_value *)(void *)(row + 2), n_logprobs);
        call->n_results += size;
        row[0] = token;
        row[1] = MODEL(is_stop)(token) != 0;
        if (row[1]) {
            break;
        }
    }
    return status;
}
#endif

#endif
