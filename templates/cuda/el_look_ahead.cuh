/* SPDX-License-Identifier: MIT */
/* The GPU's part in checking drafts. runtime/el_gpu.h describes the three calls. */
#ifndef EL_LOOK_AHEAD_CUH
#define EL_LOOK_AHEAD_CUH

#include "el_engine.cuh"

/* Estimated from instruction counts. Tensor cores take eight rows at once, dp4a keeps up with memory
 * for about three, and a GPU without it computes for longer than it waits even with one. */
static uint32_t el_row_cost_on(int architecture)
{
    const uint32_t eighths = architecture >= EL_FIRST_MMA_ARCH ? 1 : architecture >= 61 ? 2 : 6;
    return eighths * (EDGELLM_ONE / 8u);
}

/* Feeding gives its last steps room for one row. These copies of them write to `rows`. */
static void el_send_steps_ahead(el_engine *e, const el_ahead_rows *rows)
{
    el_gpu_step *steps = &e->mirror.steps[EL_LOOKING_AHEAD];
    const auto offset_of = [&](const el_view &view) {
        return (size_t)((uint8_t *)el_row(&e->mirror.call.pass, &view, 0) - e->memory);
    };
    memcpy(steps, &e->mirror.steps[EL_BODY_STEPS - 1u], 3u * sizeof *steps);
    const el_view hidden = {rows->hidden.at, rows->hidden.stride, steps[1].quantize.x.start};
    memcpy(&steps[0].add, &hidden, sizeof hidden); /* any op's parameters begin with its view */
    steps[1].joins = 1;
    steps[1].quantize.x = hidden;
    steps[1].quantize.out = rows->inputs;
    steps[2].matmul.x_at = offset_of(rows->inputs);
    steps[2].matmul.x_stride = rows->inputs.stride;
    steps[2].matmul.out_at = offset_of(rows->logits);
    steps[2].matmul.out_stride = rows->logits.stride;
    e->has_steps_ahead = e->upload(&e->control()->steps[EL_LOOKING_AHEAD], steps, 3u * sizeof *steps);
}

static void el_gpu_look_ahead(el_gpu *gpu, const el_pass *pass, const el_ahead_rows *rows)
{
    el_engine *e = el_enter(gpu);
    el_take_pass(e, pass);
    if (!e->has_steps_ahead) {
        el_send_steps_ahead(e, rows);
    }
    el_launch_steps(e, EL_LOOKING_AHEAD, EL_SCORING);
    e->wait();
}

static void el_gpu_take_row(el_gpu *gpu, const int32_t *logits)
{
    el_engine *e = static_cast<el_engine *>(gpu);
    e->last_logits = (int32_t *)e->device_pointer(logits);
    e->logits_of = NULL;
}

static void el_gpu_copy(el_gpu *gpu, void *to, const void *from, size_t size)
{
    el_engine *e = el_enter(gpu);
    e->logits_of = NULL;
    if (!e->failure) {
        e->check(cudaMemcpyAsync(e->device_pointer(to), e->device_pointer(from), size,
            cudaMemcpyDeviceToDevice, e->stream));
    }
}

#endif
