/* SPDX-License-Identifier: MIT */
/* An application that tests itself at start-up, and then answers `edgellm verify`.
 * It uses standard input and output. On a board, put your UART and your clock in their place.
 */
#include <stdio.h>
#include <time.h>

#include "model_verify.h"

static uint8_t arena0[MODEL_ARENA_0_SIZE] __attribute__((aligned(EDGELLM_ALIGNMENT)));
static uint8_t arena1[MODEL_ARENA_1_SIZE] __attribute__((aligned(EDGELLM_ALIGNMENT)));
static const edgellm_arena arenas[] = {
    {arena0, sizeof arena0},
    {arena1, sizeof arena1},
};
static model_context context;

static void send_bytes(const uint8_t *bytes, size_t count)
{
    fwrite(bytes, 1, count, stdout);
    fflush(stdout);
}

static unsigned long milliseconds(void)
{
    return (unsigned long)((uint64_t)clock() * 1000u / CLOCKS_PER_SEC);
}

int main(void)
{
    static model_self_test_state self_test;
    int status = model_init(&context, model_weights, MODEL_WEIGHTS_SIZE, arenas);
    while (status >= 0 && (status = model_self_test(&context, &self_test, 20000)) > 0) {
        /* Feed the watchdog here. */
    }
    if (status < 0) {
        fprintf(stderr, "The model failed its self-test, with the code %d.\n", status);
    }
    if (model_verify_start(&context, send_bytes, milliseconds) < 0) {
        return 1;
    }
    for (int byte; (byte = getchar()) != EOF;) {
        model_verify_receive((uint8_t)byte);
    }
    return status < 0;
}
