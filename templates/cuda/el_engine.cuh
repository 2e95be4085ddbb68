/* SPDX-License-Identifier: MIT */
/* The host's side of the backend: its state, and the launches that make up a pass. */
#ifndef EL_ENGINE_CUH
#define EL_ENGINE_CUH

#include <stddef.h>
#include <string.h>

#include "el_gemm.cuh"
#include "el_schedule.cuh"

/* Each step table's place among the GPU's steps. Feeding ends with the head and its Quantize.
 * Looking ahead has feeding's last three steps, with a row for each token. */
enum {
    EL_FEEDING = 0,
    EL_HEAD_STEP = EL_BODY_STEPS + 1u,
    EL_LOOKING_AHEAD = EL_HEAD_STEP + 1u,
    EL_SCORING = EL_LOOKING_AHEAD + 3u,
    EL_GPU_STEPS = EL_SCORING + EL_BODY_STEPS
};

/* What goes to the GPU before each pass, in one copy. That also clears its counters. */
struct el_call {
    el_progress progress;
    el_pass pass;
    edgellm_packed packed;
    uint32_t tokens[EL_MOST_ROWS];
    el_schedule schedule;
};

/* All that the GPU holds beside the weights, the arenas and the logits. */
struct el_control {
    el_call call;
    uint32_t lengths[EL_SCORE_ROWS + 1u];
    el_logit_stats stats;
    el_stored_order orders[EL_FORMAT_COUNT];
    el_gpu_step steps[EL_GPU_STEPS];
};

static_assert(sizeof(el_control) <= EL_GPU_CONTROL_BYTES, "The plan has no room for the tables.");

struct el_engine : el_gpu {
    uint8_t *host_arenas[EL_ARENA_COUNT];
    uint8_t *memory; /* the one allocation */
    cudaStream_t stream;
    uint32_t most_blocks; /* of el_stages_kernel, that the GPU runs at once */
    uint32_t prefetched_bytes;
    el_gemm_kind gemm;
    int32_t *last_logits;     /* null until the head has run */
    const uint8_t *logits_of; /* their hidden row, until anything may have changed it */
    bool has_steps_ahead;
    el_control mirror; /* the host's copy, whose pointers are the GPU's */

    template <class T> T *at(size_t offset) const { return (T *)(memory + offset); }
    el_control *control() const { return at<el_control>(EL_GPU_CONTROL_AT); }

    bool check(cudaError_t result)
    {
        if (result != cudaSuccess && !failure) {
            failure = cudaGetErrorString(result);
        }
        return !failure;
    }

    bool wait() { return check(cudaGetLastError()) && check(cudaStreamSynchronize(stream)); }

    /* CUDA may read `from` at any time until the next wait. */
    bool upload(void *to, const void *from, size_t size)
    {
        return !failure && check(cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, stream));
    }

    bool download(void *to, const void *from, size_t size)
    {
        return !failure && check(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, stream)) &&
               wait();
    }

    /* The GPU's copy of a byte in one of the host's arenas. */
    uint8_t *device_pointer(const void *host) const
    {
        uint32_t arena = 0;
        while ((uintptr_t)host - (uintptr_t)host_arenas[arena] >= el_arena_bytes[arena]) {
            arena++;
        }
        return memory + el_gpu_arenas_at[arena] + ((const uint8_t *)host - host_arenas[arena]);
    }
};

/* A launch reports through the thread's last error, where the application may have left its own. An
 * error that has harmed the GPU comes back from the next call anyway. */
static el_engine *el_enter(el_gpu *gpu)
{
    cudaGetLastError();
    return static_cast<el_engine *>(gpu);
}

static void el_launch_gemm(el_engine *e, uint32_t step)
{
    const el_pass *pass = &e->mirror.call.pass;
    const el_gpu_matmul &m = e->mirror.steps[step].matmul;
    if (e->gemm == EL_TVM_GEMM) {
        int32_t *x = m.x(e->memory, pass->first_row);
        const el_operands operands = {e->at<int4>(m.planes.at), e->at<int>(m.planes.fifths()),
            e->at<signed char>(m.planes.sub_scales()), e->at<short>(m.planes.row_scales()),
            (int4 *)(x + m.x_start), x + EL_HEADER, m.out(e->memory, pass->first_row),
            (int)(pass->end_row - pass->first_row)};
        el_recipes[step < EL_SCORING ? step : step - EL_SCORING].launch(operands, e->stream);
        return;
    }
#define EL_TRY_FORMAT(name) \
    if (EL_MULTIPLIES(m, name)) { \
        el_launch_gemm_of<EL_FORMAT_##name>(m, e->memory, pass, e->stream); \
    }
    EL_EACH_GEMM_FORMAT(EL_TRY_FORMAT)
}

/* A launch for each stage shows each in a profiler, and no block then waits for another. */
#ifndef EL_MOST_STAGES
#define EL_MOST_STAGES UINT32_MAX
#endif

/* Runs the GPU's steps from `first` to `end` on the mirror's pass, and does not wait. */
static void el_launch_steps(el_engine *e, uint32_t first, uint32_t end)
{
    el_call *call = &e->mirror.call, *gpu_call = &e->control()->call;
    call->schedule.fill(e->mirror.steps, first, end, &call->pass, e->gemm, e->most_blocks);
    const el_stage *stages = call->schedule.stages;
    const uint32_t count = call->schedule.count;
    if (!e->upload(gpu_call, call, (size_t)((const char *)(stages + count) - (const char *)call))) {
        return;
    }
    el_launch launch = {e->memory, &gpu_call->pass, e->control()->steps, NULL, &gpu_call->progress,
        e->prefetched_bytes, 0, 0};
    for (uint32_t i = 0, stop = 1; i < count; i = stop++) {
        if (stages[i].work == EL_WORK_GEMM) {
            el_launch_gemm(e, stages[i].step);
            continue;
        }
        while (stop < count && stages[stop].work != EL_WORK_GEMM && stop - i < EL_MOST_STAGES) {
            stop++;
        }
        launch.stages = gpu_call->schedule.stages + i;
        launch.end = stages[stop - 1u].end;
        const uint32_t blocks = el_least(launch.end - stages[i].first, e->most_blocks);
        EL_LAUNCH(el_stages_kernel, blocks, EL_THREADS, e->stream, launch);
        launch.overdrawn += blocks;
    }
}

static void el_send_packed(el_engine *e, const edgellm_packed *packed)
{
    uint32_t *lengths = e->mirror.lengths, n_parts = 0;
    for (uint32_t part = 0; part < packed->n_parts; part++) {
        if (part == 0 || packed->lengths[part]) { /* any number of questions may be empty */
            lengths[n_parts++] = packed->lengths[part];
        }
    }
    const edgellm_packed moved = {
        e->control()->call.tokens, e->control()->lengths, n_parts, packed->mask};
    e->mirror.call.packed = moved;
    e->upload(e->control()->lengths, lengths, n_parts * sizeof *lengths);
}

static void el_take_pass(el_engine *e, const el_pass *pass)
{
    el_pass *own = &e->mirror.call.pass;
    own->memory[EL_HIDDEN] = e->device_pointer(pass->memory[EL_HIDDEN]);
    own->packed = pass->packed ? &e->control()->call.packed : NULL;
    own->position = pass->position;
    own->cursor = pass->cursor;
    own->first_row = pass->first_row;
    own->end_row = pass->end_row;
}

static void el_gpu_run(el_gpu *gpu, const el_pass *pass, uint32_t first, uint32_t end)
{
    el_engine *e = el_enter(gpu);
    el_take_pass(e, pass);
    if (first == EL_BODY_STEPS) { /* the head's Quantize shares the head's launch */
        e->last_logits = e->logits_of == pass->memory[EL_HIDDEN] ? e->last_logits : NULL;
        e->logits_of = pass->memory[EL_HIDDEN];
        return;
    }
    e->last_logits = NULL;
    if (first == 0) {
        memcpy(e->mirror.call.tokens, pass->tokens, pass->end_row * sizeof *pass->tokens);
    }
    if (pass->packed) {
        el_send_packed(e, pass->packed);
    }
    const uint32_t table = pass->packed ? EL_SCORING : EL_FEEDING;
    el_launch_steps(e, table + first, table + end);
    e->wait();
}

/* The head runs once for a hidden row, however often its logits are read. */
static int32_t *el_launch_head(el_engine *e)
{
    if (!e->last_logits) {
        el_launch_steps(e, EL_BODY_STEPS, EL_HEAD_STEP + 1u);
        e->last_logits = e->at<int32_t>(EL_GPU_LOGITS_AT);
    }
    return e->last_logits;
}

static void el_gpu_push(el_gpu *gpu, const void *host, size_t size)
{
    el_engine *e = el_enter(gpu);
    e->logits_of = NULL;
    if (size && e->upload(e->device_pointer(host), host, size)) {
        e->wait();
    }
}

static void el_gpu_pull(el_gpu *gpu, const void *host, size_t size)
{
    el_engine *e = el_enter(gpu);
    e->download((void *)host, e->device_pointer(host), size);
}

static void el_gpu_pull_step(el_gpu *gpu, const el_pass *pass, uint32_t index)
{
    el_engine *e = el_enter(gpu);
    const el_gpu_step *step = &e->mirror.steps[(pass->packed ? EL_SCORING : EL_FEEDING) + index];
    const uint32_t row = pass->end_row - 1u;
    if (index == EL_BODY_STEPS) {
        el_launch_head(e);
        e->wait();
    }
    if (step->kind == el_kind_store) {
        const el_cache *cache = &step->store.cache;
        for (uint32_t head = 0; head < step->store.n_heads; head++) {
            el_gpu_pull(gpu, el_block(cache, pass, head, pass->cursor + row), cache->block_bytes);
        }
        return;
    }
    el_view out; /* every other op's parameters begin with the view that it writes */
    memcpy(&out, &step->add, sizeof out);
    const uint32_t words = out.stride ? out.stride : EL_HEADER + EL_HIDDEN_SIZE;
    el_gpu_pull(gpu, el_row(pass, &out, row), words * sizeof(int32_t));
}

static void el_gpu_logits(el_gpu *gpu, uint32_t first, uint32_t count, int32_t *logits)
{
    el_engine *e = el_enter(gpu);
    if (!e->download(logits, el_launch_head(e) + first, count * sizeof *logits)) {
        memset(logits, 0, count * sizeof *logits);
    }
}

static void el_gpu_logit_stats(el_gpu *gpu, el_logit_stats *stats)
{
    el_engine *e = el_enter(gpu);
    el_logit_stats *gpu_stats = &e->control()->stats;
    if (e->upload(gpu_stats, stats, sizeof *stats)) {
        int32_t *logits = el_launch_head(e);
        EL_LAUNCH(el_logit_stats_kernel, 1, EL_THREADS, e->stream, gpu_stats,
            e->at<const int16_t>(e->mirror.steps[EL_HEAD_STEP].head.exp2), logits);
        e->download(stats, gpu_stats, sizeof *stats);
    }
}

#endif
