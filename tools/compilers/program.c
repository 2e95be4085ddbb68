/* SPDX-License-Identifier: MIT */
/* Two models in one image. Each prints its checksums after a prompt and after a few draws. */
#include "harness.h"
#include "narrow.h"
#include "wide.h"

#define ALIGNED __attribute__((aligned(EDGELLM_ALIGNMENT)))

static uint32_t prompt[PROMPT_TOKENS];
static const edgellm_sampler sampler = {EDGELLM_FIXED(3), 0u, EDGELLM_FIXED(0.95), 7u, 0u};

#define DEFINE_RUN(name, NAME)                                                                     \
    static int run_##name(void)                                                                    \
    {                                                                                              \
        static uint8_t scratch[NAME##_ARENA_0_SIZE] ALIGNED, state[NAME##_ARENA_1_SIZE] ALIGNED;   \
        static name##_context model;                                                               \
        const edgellm_arena arenas[] = {{scratch, sizeof scratch}, {state, sizeof state}};         \
        uint32_t token = 0, checksum = 0;                                                          \
        int failed = name##_init(&model, name##_weights, NAME##_WEIGHTS_SIZE, arenas)              \
            || name##_check_weights(&model) || name##_feed(&model, prompt, PROMPT_TOKENS);         \
        for (int i = 0; i < DRAWS && !failed; i++) {                                               \
            failed = name##_sample(&model, &sampler, &token) || name##_feed(&model, &token, 1u)    \
                || name##_checksum(&model, &checksum);                                             \
            harness_print_number(checksum);                                                        \
            harness_print("\n");                                                                   \
        }                                                                                          \
        return failed;                                                                             \
    }

DEFINE_RUN(narrow, NARROW)
DEFINE_RUN(wide, WIDE)

int run_models(void);
int run_models(void)
{
    for (uint32_t i = 0; i < PROMPT_TOKENS; i++) {
        prompt[i] = 2u * i;
    }
    return run_narrow() || run_wide();
}
