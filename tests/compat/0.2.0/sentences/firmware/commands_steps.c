/* SPDX-License-Identifier: MIT */
/* The commands that feed one token and report a word for each step of the model. */
#include "commands.h"
#include "port.h"
#include "server.h"

#if !MODEL_IS_ENCODER

typedef struct {
    MODEL(context) *model;
    uint32_t *steps;
    uint64_t step_start;
} recorder;

static void record_checksum(void *user, uint32_t step)
{
    const recorder *record = (const recorder *)user;
    record->steps[step] = MODEL(trace)(record->model);
    server_keep_alive();
}

static void record_ticks(void *user, uint32_t step)
{
    recorder *record = (recorder *)user;
    const uint64_t ticks = server_ticks_since(record->step_start) + record->steps[step];
    record->steps[step] = ticks > UINT32_MAX ? UINT32_MAX : (uint32_t)ticks;
    server_keep_alive();
    record->step_start = port_ticks();
}

/* Feeds the call's token under the observer, which stays set for the head's steps. */
static int feed_observed(command_call *call, edgellm_observer observer, recorder *record)
{
    const uint32_t token = call->words[1];
    call->n_results = 1u + MODEL_CONSTANT(STEP_COUNT);
    for (uint32_t i = 0; i < call->n_results; i++) {
        call->words[i] = 0u;
    }
    MODEL(set_observer)(record->model, observer, record);
    record->step_start = port_ticks();
    return MODEL(feed)(record->model, &token, 1u);
}

int command_trace(MODEL(context) *model, command_call *call)
{
    recorder record = {model, call->words + 1, 0u};
    int status = feed_observed(call, record_checksum, &record);
    if (status == EDGELLM_OK) {
        status = MODEL(checksum)(model, call->words);
    }
    MODEL(set_observer)(model, NULL, NULL);
    return status;
}

int command_profile(MODEL(context) *model, command_call *call)
{
    recorder record = {model, call->words + 1, 0u};
    int status = feed_observed(call, record_ticks, &record);
    if (status == EDGELLM_OK) {
        status = MODEL(sample)(model, NULL, call->words);
    }
    MODEL(set_observer)(model, NULL, NULL);
    return status;
}

#endif
