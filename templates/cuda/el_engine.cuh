/* SPDX-License-Identifier: MIT */
/* The host's side of the backend: its state, and the launches that make up a pass. */
#ifndef EL_ENGINE_CUH
#define EL_ENGINE_CUH

#include <stddef.h>
#include <string.h>

/* Kernels read the pass from memory, so that one graph serves every position and token. */
struct el_call {
    el_pass pass;
    edgellm_packed packed;
    uint32_t tokens[EL_MOST_ROWS];
};

enum { EL_FEEDING, EL_SCORING };

/* All that the GPU holds beside the weights, the arenas and the logits. */
struct el_control {
    el_call call;
    uint32_t lengths[EL_SCORE_ROWS + 1u];
    el_logit_stats stats;
    el_stored_order orders[EL_FORMAT_COUNT];
    el_gpu_step steps[2][EL_BODY_STEPS + 1u];
};

static_assert(sizeof(el_control) <= EL_GPU_CONTROL_BYTES, "The plan has no room for the tables.");

struct el_engine : el_gpu {
    uint8_t *host_arenas[EL_ARENA_COUNT];
    uint8_t *memory; /* the one allocation */
    cudaStream_t stream;
    cudaGraphExec_t token_graph;
    el_head_params head;
    bool has_logits;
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

static void el_launch_matmul(el_engine *e, const el_recipe &recipe, const el_matrix &matrix,
    int32_t *out)
{
    const el_pass *pass = &e->mirror.call.pass;
    const el_planes &planes = el_matrices[recipe.matrix];
    int32_t *x = el_row(pass, &matrix.x, pass->first_row);
    const el_operands operands = {e->at<int4>(planes.at), e->at<signed char>(planes.sub_scales()),
        e->at<short>(planes.row_scales()), (int4 *)(x + matrix.x.start), x + EL_HEADER, out,
        (int)(pass->end_row - pass->first_row)};
    recipe.launch(operands, e->stream);
}

/* Small ops wait until a wide kernel needs them, so that a lone row's run in one launch. */
static void el_launch_steps(el_engine *e, uint32_t first, uint32_t end)
{
    const el_pass *pass = &e->mirror.call.pass, *gpu_pass = &e->control()->call.pass;
    const int program = pass->packed ? EL_SCORING : EL_FEEDING;
    const el_gpu_step *gpu_steps = e->control()->steps[program];
    const uint32_t rows = pass->end_row - pass->first_row;
    uint64_t *ranks = e->at<uint64_t>(EL_GPU_RANKS_AT);
    uint32_t waiting = first;
    const auto catch_up = [&](uint32_t stop) {
        if (waiting < stop) {
            EL_LAUNCH(el_rows_kernel, rows, EL_ROW_THREADS, e->stream, gpu_steps + waiting,
                stop - waiting, gpu_pass, ranks);
        }
        waiting = stop;
    };

    for (uint32_t i = first; i < end; i++) {
        const el_gpu_step *step = &e->mirror.steps[program][i];
        if (EL_IS(step, linear)) {
            catch_up(i);
            el_launch_matmul(e, el_recipes[i], step->linear.matrix,
                el_row(pass, &step->linear.out.view, pass->first_row) + EL_HEADER);
        } else if (EL_IS(step, attention)) {
            catch_up(i);
            EL_LAUNCH(el_attention_kernel, dim3(rows, step->attention.n_heads),
                EL_ATTENTION_THREADS, e->stream, &gpu_steps[i].attention, gpu_pass);
        } else if (EL_IS(step, indexer)) {
            const uint32_t keys = pass->packed ? pass->end_row : EL_CONTEXT;
            catch_up(i);
            EL_LAUNCH(el_rank_kernel, dim3(rows, (keys - 1u) / EL_INDEXER_THREADS + 1u),
                EL_INDEXER_THREADS, e->stream, &gpu_steps[i].indexer, gpu_pass, ranks);
        } else if (EL_IS(step, delta)) {
            catch_up(i);
            EL_LAUNCH(el_delta_kernel, step->delta.n_heads, EL_DELTA_THREADS, e->stream,
                &gpu_steps[i].delta, gpu_pass);
        }
        if (rows > 1u) {
            catch_up(i + 1u);
        }
        if (rows > 1u && EL_IS(step, short_conv)) {
            EL_LAUNCH(el_history_kernel, 1, EL_ROW_THREADS, e->stream, &gpu_steps[i].short_conv,
                gpu_pass);
        }
    }
    catch_up(end);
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

static void el_gpu_run(el_gpu *gpu, const el_pass *pass, uint32_t first, uint32_t end)
{
    el_engine *e = el_enter(gpu);
    el_call *call = &e->mirror.call, *gpu_call = &e->control()->call;
    const size_t token_bytes = first == 0 ? pass->end_row * sizeof(uint32_t) : 0u;
    call->pass.memory[EL_HIDDEN] = e->device_pointer(pass->memory[EL_HIDDEN]);
    call->pass.packed = pass->packed ? &gpu_call->packed : NULL;
    call->pass.position = pass->position;
    call->pass.cursor = pass->cursor;
    call->pass.first_row = pass->first_row;
    call->pass.end_row = pass->end_row;
    if (token_bytes) {
        memcpy(call->tokens, pass->tokens, token_bytes);
    }
    if (pass->packed) {
        el_send_packed(e, pass->packed);
    }
    e->has_logits = false;
    if (!e->upload(gpu_call, call, offsetof(el_call, tokens) + token_bytes)) {
        return;
    }
    if (first == 0 && end == EL_BODY_STEPS && pass->end_row == 1u && !pass->packed) {
        e->check(cudaGraphLaunch(e->token_graph, e->stream));
    } else {
        el_launch_steps(e, first, end);
    }
    e->wait();
}

static void el_gpu_push(el_gpu *gpu, const void *host, size_t size)
{
    el_engine *e = el_enter(gpu);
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
    const el_engine *e = static_cast<el_engine *>(gpu);
    const el_gpu_step *step = &e->mirror.steps[pass->packed ? EL_SCORING : EL_FEEDING][index];
    const uint32_t row = pass->end_row - 1u;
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

/* The head runs once for each of its Quantizes, however often its logits are read. */
static int32_t *el_launch_head(el_engine *e)
{
    int32_t *logits = e->at<int32_t>(EL_GPU_LOGITS_AT);
    if (!e->has_logits && !e->failure) {
        el_launch_matmul(e, el_recipes[EL_BODY_STEPS + 1u], e->head.matrix, logits);
        EL_LAUNCH(el_logits_kernel, (EL_VOCAB_SIZE - 1u) / EL_LOGIT_THREADS + 1u, EL_LOGIT_THREADS,
            e->stream, e->head, &e->control()->call.pass, logits);
        e->has_logits = true;
    }
    return logits;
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
        EL_LAUNCH(el_logit_stats_kernel, 1, EL_STATS_THREADS, e->stream, gpu_stats,
            e->at<const int16_t>(e->head.exp2), logits);
        e->download(stats, gpu_stats, sizeof *stats);
    }
}

#endif
