/* SPDX-License-Identifier: MIT */
#include "backend.h"

#include <stdio.h>

#include "board.h"
#include "commands.h"
#include "fail.h"
#include "page_cache.h"

#define REPORT_BYTES 160

#if MODEL_HAS_GPU

/* The Makefile defines SERVED_WITH_CUDA where it finds nvcc. */
#ifdef SERVED_WITH_CUDA

/* A GPU that starts may still be wrong, through a fault of a kernel, the compiler or the driver. */
static int keeps_gpu(MODEL(context) *model, char *report)
{
    if (MODEL(check_gpu)(model) == EDGELLM_OK) {
        return 1;
    }
    const char *failure = MODEL(gpu_failure)(model);
    if (failure) {
        snprintf(report, REPORT_BYTES, "the GPU failed its first check (%s)", failure);
    } else {
        snprintf(report, REPORT_BYTES, "the GPU's results differ from the golden checksums (%s)",
            MODEL(check_weights)(model) ? "the weights are damaged" : "the weights are intact");
    }
    MODEL(stop_gpu)(model);
    return 0;
}

static int start_gpu(char *report)
{
    page_cache_make_room(MODEL_CONSTANT(GPU_BYTES));
    snprintf(report, REPORT_BYTES, "the model did not start");
    return MODEL(start_gpu)(commands_model(), report, REPORT_BYTES) == EDGELLM_OK &&
           keeps_gpu(commands_model(), report);
}

#else

static int start_gpu(char *report)
{
    snprintf(report, REPORT_BYTES, "this runner was built without nvcc");
    return 0;
}

#endif

int backend_start(int required)
{
    static char backend[sizeof "cuda " + REPORT_BYTES];
    char report[REPORT_BYTES];
    const int started = start_gpu(report);
    if (!started && required) {
        fail(FAIL_PLATFORM, "--require-gpu is set, but %s. Correct that, or leave the flag out to "
            "run on the CPU.", report);
    }
    fprintf(stderr, "%s: %s.\n", started ? "Running on the GPU" : "Falling back to the CPU kernels",
        report);
    snprintf(backend, sizeof backend, "%s %s", started ? "cuda" : "cpu", report);
    commands_set_backend(backend);
    return started;
}

void backend_check(void)
{
    const char *failure = MODEL(gpu_failure)(commands_model());
    if (failure) {
        fail(FAIL_PLATFORM, "The GPU failed: %s. Start the runner again.", failure);
    }
}

#else

int backend_start(int required)
{
    if (required) {
        fail(FAIL_PLATFORM, "--require-gpu is set, but " BOARD_NAME " has no GPU. Export the model "
            "for a board that has one.");
    }
    return 0;
}

void backend_check(void)
{
}

#endif
