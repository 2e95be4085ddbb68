/* Uses what 0.2.0 added to the C API of an export called "frozen", with one state arena. */
#include <stdio.h>

#include "frozen.h"

#define ALIGNED __attribute__((aligned(EDGELLM_ALIGNMENT)))
static uint8_t scratch[FROZEN_ARENA_0_SIZE] ALIGNED, state[FROZEN_ARENA_1_SIZE] ALIGNED;
static uint8_t snapshot[FROZEN_SNAPSHOT_SIZE] ALIGNED;
static frozen_context ctx;

static void show(const char *name, long value)
{
    printf("%s %ld\n", name, value);
}

static void show_checksum(void)
{
    uint32_t word = 0;
    show("checksum", frozen_checksum(&ctx, &word));
    show("its low half", (long)(word & 0xFFFFu));
}

int main(void)
{
    const edgellm_arena arenas[] = {{scratch, sizeof scratch}, {state, sizeof state}};
    const edgellm_sampler sampler = {.temperature = EDGELLM_FIXED(0.9), .seed = 7};
    const edgellm_token_value bias = {300, EDGELLM_FIXED(2.5)};
    const edgellm_steering steering = {.min_p = EDGELLM_FIXED(0.02),
        .presence_penalty = EDGELLM_FIXED(0.5), .biases = &bias, .n_biases = 1};
    const uint32_t tokens[] = {1, 2, 3, 4, 5, 6}, drafts[] = {5, 9};
    edgellm_token_value best[3];
    edgellm_speculation speculation;
    uint32_t token = 0;

    show("init", frozen_init(&ctx, frozen_weights, FROZEN_WEIGHTS_SIZE, arenas));
    show("feed", frozen_feed(&ctx, tokens, 3));
    show("rewinds", FROZEN_REWINDS);
    show("save", frozen_save(&ctx, snapshot, sizeof snapshot));
    show("set_speculation", frozen_set_speculation(&ctx, 2, 0));
    show("feed_drafts", frozen_feed_drafts(&ctx, tokens + 3, 1, drafts, 2));
    show("feed_ahead", frozen_feed_ahead(&ctx, tokens + 4, 2, &sampler));
    show("speculation", frozen_speculation(&ctx, &speculation));
    show("max_drafts", (long)speculation.max_drafts);
    show_checksum();

    show("restore", frozen_restore(&ctx, snapshot, sizeof snapshot));
    show("position", (long)frozen_position(&ctx));
    show_checksum();
    show("sample_steered", frozen_sample_steered(&ctx, &sampler, &steering, &token, best, 3));
    show("token", (long)token);
    for (int i = 0; i < 3; i++) {
        show("likely", (long)best[i].token);
        show("logprob", best[i].value);
    }
    return 0;
}
