/* SPDX-License-Identifier: MIT */
/* The commands that drive the library as an application's own loop would. */
#include "commands.h"
#include "protocol.h"

void command_run_backwards(void *user, edgellm_task task, void *job, uint32_t count)
{
    ++*(uint32_t *)user;
    for (uint32_t size = 1; count > 0u; size = size % 3u + 1u) {
        const uint32_t first = count > size ? count - size : 0u;
        task(job, first, count);
        count = first;
    }
}

#if !MODEL_IS_ENCODER

typedef struct {
    command_call *call;
    uint32_t halt_after; /* the callback stops at this token; 0 passes no callback */
} token_list;

static int list_token(void *user, uint32_t token)
{
    token_list *list = (token_list *)user;
    list->call->words[list->call->n_results++] = token;
    return --list->halt_after == 0u;
}

int command_generate(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    const edgellm_sampler sampler = command_sampler(words + 1);
    const uint32_t max_tokens = words[6];
    token_list list = {call, words[7]};
    if (max_tokens > COMMAND_MOST_WORDS - 3u) {
        return STATUS_MALFORMED;
    }
    call->n_results = 2u;
    words[0] = (uint32_t)MODEL(generate)(model, command_sampler_or_null(&sampler), max_tokens,
        list.halt_after ? list_token : NULL, &list);
    words[1] = MODEL(position)(model);
    return EDGELLM_OK;
}

static int begin_job(MODEL(context) *model, const command_call *call, edgellm_packed *packed,
    uint32_t *token)
{
    const uint32_t *arguments = call->words + 4, count = call->n_arguments - 4u;
    if (call->words[3] == COMMAND_FEED) {
        return MODEL(begin_feed)(model, arguments, count);
    }
    if (call->words[3] == COMMAND_SAMPLE && count >= 5u) {
        const edgellm_sampler sampler = command_sampler(arguments);
        return MODEL(begin_sample)(model, command_sampler_or_null(&sampler), token);
    }
#if MODEL_HAS_SCHEMA
    if (call->words[3] == COMMAND_ANSWER && count >= 5u) {
        const edgellm_sampler sampler = command_sampler(arguments);
        return MODEL(begin_answer)(model, command_sampler_or_null(&sampler), commands_answer());
    }
#endif
#if MODEL_CONSTANT(SCORE_ROWS) > 0
    if (call->words[3] == COMMAND_SCORE && command_packed(arguments, count, packed)) {
        return MODEL(begin_score)(model, packed);
    }
#endif
    (void)packed;
    return STATUS_MALFORMED;
}

int command_sliced(MODEL(context) *model, command_call *call)
{
    const edgellm_parallel own_pool = model->parallel;
    void *const own_pool_user = model->parallel_user;
    edgellm_packed packed;
    uint32_t token = 0, n_slices = 0, n_splits = 0;
    int status = begin_job(model, call, &packed, &token);
    if (status != EDGELLM_OK) {
        return status;
    }
    MODEL(set_parallel)(model, call->words[2] ? command_run_backwards : NULL, &n_splits);
    do {
        status = MODEL(step)(model, call->words[1]);
        n_slices++;
    } while (status == EDGELLM_PENDING);
    MODEL(set_parallel)(model, own_pool, own_pool_user);
    call->words[0] = n_slices;
    call->words[1] = n_splits;
    call->words[2] = token;
    call->n_results = 3u;
    return status;
}

#endif

int command_self_test(MODEL(context) *model, command_call *call)
{
    const uint32_t budget = call->words[0];
    uint32_t n_slices = 0;
    int status;
#if MODEL_IS_ENCODER
    static MODEL(self_test_state) own; /* a test that ends leaves it ready for the next */
    MODEL(self_test_state) *state = &own;
#else
    /* served_model.h makes the buffer large enough. */
    MODEL(self_test_state) *state = (MODEL(self_test_state) *)(void *)call->words;
    for (uint32_t i = 0; i < sizeof *state / sizeof *call->words; i++) {
        call->words[i] = 0u;
    }
#endif
    do {
        status = MODEL(self_test)(model, state, budget);
        n_slices++;
    } while (status == EDGELLM_PENDING);
    call->words[0] = (uint32_t)status;
    call->words[1] = n_slices;
    call->n_results = 2u;
    return EDGELLM_OK;
}
