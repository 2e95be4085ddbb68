/* SPDX-License-Identifier: MIT */
/* Speculation's settings, and feeding with drafts. */
#include "commands.h"
#include "protocol.h"

#if MODEL_HAS_SPECULATION

#define OWN_DRAFTS UINT32_MAX

int command_speculation(MODEL(context) *model, command_call *call)
{
    uint32_t *words = call->words;
    edgellm_speculation state = {0, 0, 0, 0};
    int status = call->n_arguments == 1u ? (int)STATUS_MALFORMED : (int)EDGELLM_OK;
    if (call->n_arguments > 1u) {
        status = MODEL(set_speculation)(model, words[0], words[1]);
    }
    status = status ? status : MODEL(speculation)(model, &state);
    words[0] = MODEL_CONSTANT(MAX_DRAFTS);
    words[1] = state.max_drafts;
    words[2] = state.row_cost;
    words[3] = state.passes;
    call->n_results = 4u;
    return status;
}

int command_feed_ahead(MODEL(context) *model, command_call *call)
{
    const uint32_t *tokens = call->words + 2, n_drafts = call->words[1];
    const uint32_t count = call->n_arguments - 2u;
    edgellm_speculation state = {0, 0, 0, 0};
    int status = STATUS_MALFORMED;
    if (n_drafts == OWN_DRAFTS) {
        status = MODEL(feed_ahead)(model, tokens, count, NULL);
    } else if (n_drafts < count) {
        status = MODEL(feed_drafts)(model, tokens, count - n_drafts, tokens + count - n_drafts,
            n_drafts);
    }
    status = status ? status : MODEL(speculation)(model, &state);
    call->words[0] = state.waiting;
    call->n_results = 1u;
    return status;
}

#endif
