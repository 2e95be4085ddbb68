/* SPDX-License-Identifier: MIT */
/* Starting and stopping: the one allocation, and the upload of the weights and the tables. */
#ifndef EL_START_CUH
#define EL_START_CUH

#include <stdio.h>
#include <stdlib.h>

#include "el_look_ahead.cuh"

/* Matrices pass through the staging area in slices, and all between them is copied as it is. */
static void el_upload_weights(el_engine *e, const uint8_t *weights)
{
    uint8_t *staged = e->at<uint8_t>(EL_GPU_STAGING_AT);
    size_t done = 0;
    for (const el_planes &matrix : el_matrices) {
        const size_t tile_bytes = matrix.tile_bytes();
        const uint32_t slice = (uint32_t)(EL_GPU_STAGING_BYTES / tile_bytes);
        e->upload(e->memory + done, weights + done, matrix.at - done);
        for (uint32_t tile = 0; tile < matrix.tiles; tile += slice) {
            const uint32_t count = el_least(matrix.tiles - tile, slice);
            if (e->upload(staged, weights + matrix.at + tile * tile_bytes, count * tile_bytes)) {
                EL_LAUNCH(el_rearrange, count, EL_THREADS, e->stream, matrix,
                    &e->control()->orders[matrix.format], staged, tile, e->memory);
            }
        }
        done = matrix.at + matrix.tiles * tile_bytes;
    }
    e->upload(e->memory + done, weights + done, EL_WEIGHTS_SIZE - done);
}

/* `out` is the first result of row 0. The step has its planes already. */
static void el_describe_matmul(const el_engine *e, el_gpu_matmul *m, const el_matrix &matrix,
    const int32_t *out, uint32_t out_stride, uint32_t rows)
{
    const uint32_t tiles = (rows - 1u) / m->planes.tile_rows() + 1u;
    m->x_at = (size_t)((uint8_t *)el_row(&e->mirror.call.pass, &matrix.x, 0) - e->memory);
    m->out_at = (size_t)((const uint8_t *)out - e->memory);
    m->x_stride = matrix.x.stride;
    m->x_start = matrix.x.start;
    m->out_stride = out_stride;
    m->blocks = m->planes.tiles / tiles;
    m->rows = rows;
    m->padded_rows = tiles * m->planes.tile_rows();
    m->exponent = matrix.exponent;
    el_choose_warps(m, e->most_blocks);
}

static el_gpu_step *el_copy_step(el_engine *e, uint32_t table, uint32_t index, const void *params)
{
    el_gpu_step *step = &e->mirror.steps[table + index];
    step->kind = el_recipes[index].kind;
    step->joins = el_recipes[index].joins[table == EL_SCORING];
    step->matmul.planes = el_matrices[el_recipes[index].matrix];
#define EL_COPY_KIND(name) \
    if (step->kind == el_kind_##name) { \
        step->name = *(const el_##name##_params *)params; \
    }
    EL_EACH_KIND(EL_COPY_KIND)
    return step;
}

static void el_copy_steps(el_engine *e, uint32_t table, const el_step *steps, uint32_t count)
{
    /* A cache is the first member of its Store's parameters. */
    const auto moved = [&](const el_cache *cache) -> const el_cache * {
        uint32_t store = 0;
        while (steps[store].params != cache) {
            store++;
        }
        return &e->control()->steps[table + store].store.cache;
    };
    for (uint32_t i = 0; i < count; i++) {
        el_gpu_step *step = el_copy_step(e, table, i, steps[i].params);
        if (step->kind == el_kind_attention) {
            step->attention.keys = moved(step->attention.keys);
            step->attention.values = moved(step->attention.values);
        } else if (step->kind == el_kind_indexer) {
            step->indexer.keys = moved(step->indexer.keys);
        } else if (step->kind == el_kind_linear) {
            const el_view *out = &step->linear.out.view;
            step->linear.matrix.kernel = NULL;
            el_describe_matmul(e, &step->matmul, step->linear.matrix,
                el_row(&e->mirror.call.pass, out, 0) + EL_HEADER, out->stride, step->linear.rows);
        } else if (step->kind == el_kind_embed) {
            step->embed.order = NULL;
        } else if (step->kind == el_kind_quantize) {
            memset(step->quantize.prepared, 0, sizeof step->quantize.prepared);
        }
    }
}

static void el_upload_tables(el_engine *e, const el_tables *tables)
{
    el_pass *pass = &e->mirror.call.pass;
    pass->memory[EL_WEIGHTS] = e->memory;
    for (uint32_t i = 0; i < EL_ARENA_COUNT; i++) {
        pass->memory[EL_ARENA(i)] = e->memory + el_gpu_arenas_at[i];
    }
    pass->tokens = e->control()->call.tokens;
    el_gpu_step *head = el_copy_step(e, EL_FEEDING, EL_HEAD_STEP, tables->head);
    head->head.matrix.kernel = NULL;
    el_describe_matmul(e, &head->matmul, head->head.matrix, e->at<int32_t>(EL_GPU_LOGITS_AT), 0,
        EL_VOCAB_SIZE);
    memcpy(e->mirror.orders, el_stored_orders, sizeof el_stored_orders);
    el_copy_steps(e, EL_FEEDING, tables->steps, EL_BODY_STEPS + 1u);
    el_copy_steps(e, EL_SCORING, tables->score_steps, tables->score_steps ? EL_BODY_STEPS : 0u);
    e->upload(e->control(), &e->mirror, sizeof e->mirror);
}

/* By the architecture that the kernels were compiled for, which may be older than the GPU's. */
static bool el_choose_kernels(el_engine *e, const cudaDeviceProp &device)
{
    cudaFuncAttributes compiled;
    int blocks = 0;
    if (!e->check(cudaFuncGetAttributes(&compiled, el_stages_kernel)) ||
        !e->check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, el_stages_kernel,
            EL_THREADS, 0))) {
        return false;
    }
    e->most_blocks = (uint32_t)el_max(blocks * device.multiProcessorCount, 1);
    e->prefetched_bytes = (uint32_t)device.l2CacheSize / 2u / e->most_blocks;
    e->row_cost = el_row_cost_on(compiled.ptxVersion);
    e->gemm = compiled.ptxVersion >= EL_FIRST_MMA_ARCH ? EL_TENSOR_GEMM
              : EL_HAS_TVM_GEMM                        ? EL_TVM_GEMM
                                                       : EL_NO_GEMM;
    return true;
}

/* Returns null, or what could not be done. */
static const char *el_open_engine(el_engine *e, const el_context *ctx, cudaDeviceProp *device)
{
    int index = 0;
    cudaGetLastError(); /* an error that the application left is not this start's */
    if (!e->check(cudaGetDevice(&index)) || !e->check(cudaGetDeviceProperties(device, index)) ||
        !e->check(cudaStreamCreateWithFlags(&e->stream, cudaStreamNonBlocking))) {
        return "CUDA finds no usable GPU";
    }
    const char *const unable = "the GPU cannot run this build's kernels";
    if (!el_choose_kernels(e, *device)) {
        return unable;
    }
    if (!e->check(cudaMalloc((void **)&e->memory, EL_GPU_BYTES))) {
        return "the GPU has no room for the model";
    }
    memcpy(e->host_arenas, ctx->arenas, sizeof e->host_arenas);
    e->check(cudaMemsetAsync(e->memory, 0, EL_GPU_BYTES, e->stream));
    el_upload_tables(e, EL_API(gpu_tables)());
    el_upload_weights(e, ctx->weights);
    return e->wait() ? NULL : unable;
}

static void el_close_engine(el_engine *e)
{
    if (e->memory) {
        cudaFree(e->memory);
    }
    if (e->stream) {
        cudaStreamDestroy(e->stream);
    }
    cudaGetLastError(); /* it has been reported, and is not the application's */
    free(e);
}

extern "C" int EL_API(start_gpu)(el_context *ctx, char *report, size_t report_size)
{
    if (!ctx || !ctx->weights || ctx->gpu || (!report && report_size)) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    el_engine *e = (el_engine *)calloc(1, sizeof *e);
    if (!e) {
        snprintf(report, report_size, "the host is out of memory");
        return EDGELLM_ERROR_GPU;
    }
    cudaDeviceProp device;
    if (const char *problem = el_open_engine(e, ctx, &device)) {
        snprintf(report, report_size, "%s (%s)", problem, e->failure);
        el_close_engine(e);
        return EDGELLM_ERROR_GPU;
    }
    snprintf(report, report_size, "%s, sm_%d%d", device.name, device.major, device.minor);
    e->run = el_gpu_run;
    e->push = el_gpu_push;
    e->pull = el_gpu_pull;
    e->pull_step = el_gpu_pull_step;
    e->logits = el_gpu_logits;
    e->logit_stats = el_gpu_logit_stats;
    e->look_ahead = el_gpu_look_ahead;
    e->take_row = el_gpu_take_row;
    e->copy = el_gpu_copy;
    ctx->gpu = e;
    return EL_API(reset)(ctx);
}

extern "C" int EL_API(stop_gpu)(el_context *ctx)
{
    if (ctx && ctx->weights && ctx->gpu) {
        el_close_engine(static_cast<el_engine *>(ctx->gpu));
        ctx->gpu = NULL;
    }
    return EL_API(reset)(ctx);
}

#endif
