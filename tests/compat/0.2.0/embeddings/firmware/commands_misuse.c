/* SPDX-License-Identifier: MIT */
/* Treats the library as roughly as an application may: wrong calls, and memory full of noise. */
#include "commands.h"

/* The line of the first call that gave another code, or 0. */
#define EXPECT(code, call) \
    if ((call) != EDGELLM_##code) return __LINE__

#if !MODEL_IS_ENCODER
static const uint32_t any_token = 0;
#endif

static uint32_t misuse_memory(MODEL(context) *model)
{
    const uint8_t *weights = model->weights;
    const size_t size = MODEL_CONSTANT(WEIGHTS_SIZE);
#define DESCRIBE_OWN(index) {model->arenas[index], MODEL_CONSTANT(ARENA_##index##_SIZE)},
    edgellm_arena arenas[] = {FOR_EACH_ARENA(DESCRIBE_OWN)};
    EXPECT(ERROR_ARGUMENT, MODEL(init)(NULL, weights, size, arenas));
    EXPECT(ERROR_ARGUMENT, MODEL(init)(model, NULL, size, arenas));
    EXPECT(ERROR_ARGUMENT, MODEL(init)(model, weights, size, NULL));
    EXPECT(ERROR_ALIGNMENT, MODEL(init)(model, weights + 8, size, arenas));
    EXPECT(ERROR_SIZE, MODEL(init)(model, weights, size - 1u, arenas));
    EXPECT(ERROR_WEIGHTS, MODEL(init)(model, weights + EDGELLM_ALIGNMENT, size, arenas));
    for (uint32_t i = 0; i < MODEL_CONSTANT(ARENA_COUNT); i++) {
        arenas[i].memory = model->arenas[i] + 4;
        EXPECT(ERROR_ALIGNMENT, MODEL(init)(model, weights, size, arenas));
        arenas[i].memory = model->arenas[i];
        arenas[i].size--;
        EXPECT(ERROR_SIZE, MODEL(init)(model, weights, size, arenas));
        arenas[i].size++;
    }
    return 0;
}

/* The header alone, with each of its words damaged in turn. */
static uint32_t misuse_header(MODEL(context) *model)
{
    uint32_t room[12], *header = room + (0u - (uintptr_t)room) % EDGELLM_ALIGNMENT / 4u;
    const edgellm_arena none = {NULL, 0};
    for (uint32_t damaged = 0; damaged < 8u; damaged++) {
        for (uint32_t i = 0; i < 8u; i++) {
            header[i] = ((const uint32_t *)(const void *)model->weights)[i] + (i == damaged);
        }
#if MODEL_IS_UPDATABLE /* it knows the first three words, and its CRC needs all the weights */
        const int due = damaged < 3u ? EDGELLM_ERROR_WEIGHTS : EDGELLM_ERROR_SIZE;
        EXPECT(OK, MODEL(init)(model, header, 32, &none) != due);
        EXPECT(OK, MODEL(model_id)(NULL) != NULL);
#else
        EXPECT(ERROR_DAMAGED, MODEL(init)(model, header, 32, &none));
#endif
    }
    return 0;
}

static uint32_t misuse_pointers(MODEL(context) *model)
{
    uint32_t word;
    EXPECT(ERROR_ARGUMENT, MODEL(reset)(NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(check_weights)(NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(step)(NULL, 1));
    EXPECT(ERROR_ARGUMENT, MODEL(set_observer)(NULL, NULL, NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(set_parallel)(NULL, NULL, NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(checksum)(model, NULL));
    EXPECT(OK, (int)(MODEL(position)(NULL) | MODEL(trace)(NULL) | MODEL(trace)(model)));
    EXPECT(OK, MODEL(step)(model, 1));
#if MODEL_IS_ENCODER
    EXPECT(ERROR_EMPTY, MODEL(checksum)(model, &word));
    EXPECT(OK, MODEL(threshold)(NULL) || MODEL(scores)(NULL, 0) || MODEL(scores)(model, 0));
    EXPECT(ERROR_ARGUMENT, MODEL(answer_json)(model, commands_answer(), NULL, NULL));
#else
    EXPECT(ERROR_ARGUMENT, MODEL(sample)(NULL, NULL, &word));
    EXPECT(ERROR_ARGUMENT, MODEL(sample)(model, NULL, NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(logits)(model, 0, 1, NULL));
    EXPECT(OK, MODEL(is_stop)(UINT32_MAX));
#endif
#if MODEL_TAKES_TEXT
    EXPECT(ERROR_ARGUMENT, MODEL(feed_text)(NULL, "", 0));
    EXPECT(ERROR_ARGUMENT, MODEL(feed_text)(model, NULL, 1));
#endif
#if MODEL_HAS_TEXT
    EXPECT(ERROR_ARGUMENT, MODEL(encode)(model, "a", 1, 0, NULL, 1));
    EXPECT(ERROR_ARGUMENT, MODEL(decode)(model, &any_token, 1, NULL, NULL));
#endif
#if MODEL_HAS_SCHEMA
    EXPECT(ERROR_ARGUMENT, MODEL(generate_answer)(model, NULL, NULL, NULL, NULL));
#endif
#if MODEL_CONSTANT(SCORE_ROWS) > 0
    EXPECT(ERROR_ARGUMENT, MODEL(score)(model, NULL));
    EXPECT(ERROR_ARGUMENT, MODEL(score_hidden)(model, 0, NULL, NULL));
#elif !MODEL_IS_ENCODER
    EXPECT(ERROR_UNSUPPORTED, MODEL(score)(model, NULL));
    EXPECT(ERROR_UNSUPPORTED, MODEL(score_hidden)(model, 0, NULL, NULL));
    EXPECT(ERROR_UNSUPPORTED, MODEL(score_logprobs)(model, 0, NULL, 0, NULL));
#endif
    return 0;
}

static uint32_t misuse_steering(MODEL(context) *model)
{
#if MODEL_HAS_STEERING
    static const uint32_t nothing[(MODEL_CONSTANT(VOCAB_SIZE) + 31u) / 32u] = {0};
    const edgellm_token_value outside = {MODEL_CONSTANT(VOCAB_SIZE), 0};
    const size_t size = MODEL_CONSTANT(SNAPSHOT_SIZE);
    edgellm_steering steering = {0, 0, 0, 0, NULL, 1, NULL};
    uint32_t word;
    EXPECT(ERROR_ARGUMENT, MODEL(save)(NULL, model->arenas[0], size));
    EXPECT(ERROR_ALIGNMENT, MODEL(save)(model, model->arenas[0] + 4, size));
    EXPECT(ERROR_SIZE, MODEL(save)(model, model->arenas[0], size - 1u));
    EXPECT(ERROR_SIZE, MODEL(restore)(model, model->weights, size - 1u));
    EXPECT(ERROR_SNAPSHOT, MODEL(restore)(model, model->weights, size));
    EXPECT(ERROR_ARGUMENT, MODEL(sample_steered)(model, NULL, NULL, NULL, NULL, 0));
    EXPECT(ERROR_ARGUMENT, MODEL(sample_steered)(model, NULL, NULL, &word, NULL, 1));
    EXPECT(ERROR_ARGUMENT, MODEL(sample_steered)(model, NULL, &steering, &word, NULL, 0));
    steering.biases = &outside;
    EXPECT(ERROR_TOKEN, MODEL(sample_steered)(model, NULL, &steering, &word, NULL, 0));
    steering.n_biases = 0;
    steering.allowed = nothing;
    EXPECT(ERROR_ARGUMENT, MODEL(sample_steered)(model, NULL, &steering, &word, NULL, 0));
#endif
    (void)model;
    return 0;
}

typedef struct {
    MODEL(context) *model;
    uint32_t n_refused, n_calls;
} intruder;

static void call_back_in(void *user, uint32_t step)
{
    intruder *inside = (intruder *)user;
    (void)step;
    inside->n_calls++;
    inside->n_refused += MODEL(step)(inside->model, 1) == EDGELLM_ERROR_BUSY &&
                         MODEL(reset)(inside->model) == EDGELLM_ERROR_BUSY;
}

#if MODEL_IS_ENCODER

static int stop_at_once(void *calls, const char *text, size_t size)
{
    (void)text, (void)size;
    return (int)++*(uint32_t *)calls;
}

static uint32_t misuse_jobs(MODEL(context) *model)
{
    MODEL(answer) *answer = commands_answer();
    intruder inside = {model, 0, 0};
    uint32_t n_pieces = 0;
    EXPECT(ERROR_EMPTY, MODEL(generate_answer)(model, NULL, answer, NULL, NULL));
    EXPECT(OK, MODEL(feed_text)(model, "a", 1) - 1);
    EXPECT(ERROR_EMPTY, MODEL(answer_json)(model, answer, stop_at_once, &n_pieces));
    answer->accepted = true;
    EXPECT(OK, MODEL(begin_answer)(model, NULL, answer) | answer->accepted);
    EXPECT(ERROR_BUSY, MODEL(feed_text)(model, "a", 1));
    EXPECT(ERROR_BUSY, MODEL(begin_answer)(model, NULL, answer));
    for (uint32_t i = 0; i < sizeof(void *); i++) {
        model->arenas[0][i] = 0; /* as another model in the same scratch would */
    }
    EXPECT(ERROR_SCRATCH, MODEL(step)(model, 1));
    EXPECT(OK, MODEL(reset)(model) | (MODEL(feed_text)(model, "a", 1) - 1));
    EXPECT(OK, MODEL(set_observer)(model, call_back_in, &inside));
    const int status = MODEL(generate_answer)(model, NULL, answer, NULL, NULL);
    MODEL(set_observer)(model, NULL, NULL);
    EXPECT(OK, status || !inside.n_calls || inside.n_refused != inside.n_calls);
    EXPECT(OK, MODEL(answer_json)(model, answer, stop_at_once, &n_pieces) || n_pieces != 1u);
    /* Text after an answer is a new sentence. */
    EXPECT(OK, MODEL(feed_text)(model, " b", 2) != 1 || MODEL(position)(model) != 1u);
    return 0;
}

#else

static uint32_t misuse_jobs(MODEL(context) *model)
{
    intruder inside = {model, 0, 0};
    uint32_t word;
    int status = MODEL(begin_feed)(model, &any_token, 1);
    if (status == EDGELLM_ERROR_UNSUPPORTED) {
        return 0; /* the model only scores */
    }
    EXPECT(ERROR_BUSY, MODEL(feed)(model, &any_token, 1));
    EXPECT(ERROR_BUSY, MODEL(sample)(model, NULL, &word));
    for (uint32_t i = 0; i < sizeof(void *); i++) {
        model->arenas[0][i] = 0; /* as another model in the same scratch would */
    }
    EXPECT(ERROR_SCRATCH, MODEL(step)(model, 1));
    EXPECT(OK, MODEL(reset)(model));
    EXPECT(ERROR_ARGUMENT, MODEL(feed)(model, NULL, 1));
    EXPECT(OK, MODEL(set_observer)(model, call_back_in, &inside));
    status = MODEL(feed)(model, &any_token, 1);
    MODEL(set_observer)(model, NULL, NULL);
    EXPECT(OK, status || !inside.n_calls || inside.n_refused != inside.n_calls);
    EXPECT(ERROR_ARGUMENT, MODEL(logprobs)(model, &any_token, 1, NULL));
    return 0;
}

#endif

int command_misuse(MODEL(context) *model, command_call *call)
{
    uint32_t line;
    MODEL(reset)(model);
    line = misuse_memory(model);
    line = line ? line : misuse_header(model);
    line = line ? line : misuse_pointers(model);
    line = line ? line : misuse_steering(model);
    call->words[0] = line ? line : misuse_jobs(model);
    call->n_results = 1u;
    return MODEL(reset)(model);
}

/* An application's arenas may hold anything, and no result may come from an earlier run's cache. */
int command_scramble(MODEL(context) *model, command_call *call)
{
#define SIZE_OF(index) MODEL_CONSTANT(ARENA_##index##_SIZE),
    static const size_t sizes[] = {FOR_EACH_ARENA(SIZE_OF)};
    uint32_t word = call->words[0];
    for (uint32_t i = 0; i < MODEL_CONSTANT(ARENA_COUNT); i++) {
        uint32_t *at = (uint32_t *)(void *)model->arenas[i], *const end = at + sizes[i] / 4u;
        while (at < end) {
            *at++ = word += 0x9E3779B1u;
        }
    }
    return MODEL(reset)(model);
}
