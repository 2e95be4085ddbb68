/* SPDX-License-Identifier: MIT */
/* The command that has a trained encoder answer a sentence. docs/protocol.md lists its words. */
#include "commands.h"
#include "port.h"
#include "protocol.h"
#include "server.h"

#if MODEL_IS_ENCODER

enum { PLAIN, CHECKED, SPLIT, TRACED, PROFILED, STEERED };
enum { MODE, BUDGET, FIRST_SIZE, TEXT_SIZE, SEED, N_RAISED, RAISED };
#define STEPS 7u /* the results before those of the steps */
#define SCORES_IN(row) ((row) ? MODEL_CONSTANT(TAG_COUNT) : MODEL_CONSTANT(VOCAB_SIZE))

typedef struct {
    MODEL(context) *model;
    uint32_t *words;
    uint64_t step_start;
} watcher;

/* Noise of up to 8 nats, or none for a seed of 0. Tags have 8 fractional bits, and choices 16. */
static void replace_scores(MODEL(context) *model, const uint32_t *words)
{
    uint32_t noise = words[SEED];
    int32_t *scores;
    for (uint32_t row = 0; (scores = MODEL(scores)(model, row)) != NULL; row++) {
        for (uint32_t i = 0; i < SCORES_IN(row); i++) {
            noise *= 0x2C9277B5u;
            scores[i] = (int32_t)(noise >> (row ? 21 : 13));
        }
    }
    for (uint32_t i = 0; i < words[N_RAISED]; i++) {
        const uint32_t row = words[RAISED + i] >> 16, index = words[RAISED + i] & 0xFFFFu;
        scores = MODEL(scores)(model, row);
        if (scores && index < SCORES_IN(row)) {
            scores[index] = row ? 40 << 8 : 20 << 16;
        }
    }
}

static void watch_step(void *user, uint32_t step)
{
    watcher *watch = (watcher *)user;
    uint32_t *words = watch->words;
    if (words[MODE] == TRACED) {
        words[STEPS + step] = MODEL(trace)(watch->model);
    } else if (words[MODE] == PROFILED) {
        words[STEPS + step] = (uint32_t)server_ticks_since(watch->step_start);
    } else if (MODEL(scores)(watch->model, 0)) {
        replace_scores(watch->model, words);
    }
    server_keep_alive();
    watch->step_start = port_ticks();
}

/* In two calls, unless the first part is empty. Returns the words that they report, or a code. */
static int feed_parts(MODEL(context) *model, const uint32_t *words)
{
    const char *text = (const char *)(words + RAISED + words[N_RAISED]);
    const uint32_t first = words[FIRST_SIZE];
    const int before = first ? MODEL(feed_text)(model, text, first) : 0;
    const int after =
        before < 0 ? 0 : MODEL(feed_text)(model, text + first, words[TEXT_SIZE] - first);
    return after < 0 ? after : before + after;
}

static int answer_sentence(MODEL(context) *model, uint32_t budget, uint32_t *n_slices)
{
    MODEL(answer) *answer = commands_answer();
    if (!budget) {
        return MODEL(generate_answer)(model, NULL, answer, NULL, NULL);
    }
    int status = MODEL(begin_answer)(model, NULL, answer);
    for (int goes_on = !status; goes_on; goes_on = status == EDGELLM_PENDING) {
        status = MODEL(step)(model, budget);
        ++*n_slices;
    }
    return status;
}

int command_sentence(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words, n_slices = 0, n_splits = 0;
    const uint32_t mode = words[MODE], room = call->n_arguments - RAISED;
    const edgellm_parallel own_pool = model->parallel;
    void *const own_pool_user = model->parallel_user;
    watcher watch = {model, words, 0u};
    if (mode > STEERED || words[N_RAISED] > room || words[FIRST_SIZE] > words[TEXT_SIZE] ||
        words[TEXT_SIZE] > 4u * (room - words[N_RAISED])) {
        return STATUS_MALFORMED;
    }
    for (size_t i = 0; mode != PLAIN && i < sizeof(MODEL(answer)); i++) {
        ((uint8_t *)commands_answer())[i] = 0xA5u; /* an application's struct may hold anything */
    }
    if (mode >= TRACED) {
        MODEL(set_observer)(model, watch_step, &watch);
    } else if (mode == SPLIT) {
        MODEL(set_parallel)(model, command_run_backwards, &n_splits);
    }
    watch.step_start = port_ticks();
    MODEL(reset)(model);
    const int n_words = feed_parts(model, words);
    const int status = n_words < 0 ? n_words : answer_sentence(model, words[BUDGET], &n_slices);
    MODEL(set_observer)(model, NULL, NULL);
    MODEL(set_parallel)(model, own_pool, own_pool_user);
    words[0] = (uint32_t)status;
    words[1] = (uint32_t)n_words;
    words[2] = MODEL(position)(model);
    words[3] = 0u;
    MODEL(checksum)(model, &words[3]);
    words[4] = MODEL(threshold)(model);
    words[5] = n_slices;
    words[6] = n_splits;
    call->n_results = STEPS + MODEL_CONSTANT(STEP_COUNT) * (mode == TRACED || mode == PROFILED);
    return EDGELLM_OK;
}

#endif
