/* SPDX-License-Identifier: MIT */
/* Starting and stopping: the one allocation, the upload, and the capture of a token's graph. */
#ifndef EL_START_CUH
#define EL_START_CUH

#include <stdio.h>
#include <stdlib.h>

#include "el_engine.cuh"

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
                EL_LAUNCH(el_rearrange, count, EL_ROW_THREADS, e->stream, matrix,
                    &e->control()->orders[matrix.format], staged, tile, e->memory);
            }
        }
        done = matrix.at + matrix.tiles * tile_bytes;
    }
    e->upload(e->memory + done, weights + done, EL_WEIGHTS_SIZE - done);
}

static void el_copy_steps(el_engine *e, int program, const el_step *steps, uint32_t count)
{
    /* A cache is the first member of its Store's parameters. */
    const auto moved = [&](const el_cache *cache) -> const el_cache * {
        uint32_t store = 0;
        while (steps[store].params != cache) {
            store++;
        }
        return &e->control()->steps[program][store].store.cache;
    };
    for (uint32_t i = 0; i < count; i++) {
        el_gpu_step *step = &e->mirror.steps[program][i];
        step->kind = el_recipes[i].kind;
        step->planes = el_matrices[el_recipes[i].matrix];
#define EL_COPY_KIND(name) \
    if (step->kind == el_kind_##name) { \
        step->name = *(const el_##name##_params *)steps[i].params; \
    }
        EL_EACH_KIND(EL_COPY_KIND)
        if (step->kind == el_kind_attention) {
            step->attention.keys = moved(step->attention.keys);
            step->attention.values = moved(step->attention.values);
        } else if (step->kind == el_kind_indexer) {
            step->indexer.keys = moved(step->indexer.keys);
        } else if (step->kind == el_kind_linear) {
            step->linear.matrix.kernel = NULL;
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
    pass->end_row = 1;
    e->head = *tables->head;
    e->head.matrix.kernel = NULL;
    memcpy(e->mirror.orders, el_stored_orders, sizeof el_stored_orders);
    el_copy_steps(e, EL_FEEDING, tables->steps, EL_BODY_STEPS + 1u);
    el_copy_steps(e, EL_SCORING, tables->score_steps, tables->score_steps ? EL_BODY_STEPS : 0u);
    e->upload(e->control(), &e->mirror, sizeof e->mirror);
}

/* Nothing but launches may happen between the two ends of a capture. */
static void el_capture_token(el_engine *e)
{
    cudaGraph_t graph = NULL;
    if (!e->check(cudaStreamBeginCapture(e->stream, cudaStreamCaptureModeThreadLocal))) {
        return;
    }
    el_launch_steps(e, 0, EL_BODY_STEPS);
    e->check(cudaGetLastError());
    if (e->check(cudaStreamEndCapture(e->stream, &graph))) {
#if CUDART_VERSION >= 12000
        e->check(cudaGraphInstantiate(&e->token_graph, graph, 0));
#else
        e->check(cudaGraphInstantiate(&e->token_graph, graph, NULL, NULL, 0));
#endif
    }
    if (graph) {
        cudaGraphDestroy(graph);
    }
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
    if (!e->check(cudaMalloc((void **)&e->memory, EL_GPU_BYTES))) {
        return "the GPU has no room for the model";
    }
    memcpy(e->host_arenas, ctx->arenas, sizeof e->host_arenas);
    e->check(cudaMemsetAsync(e->memory, 0, EL_GPU_BYTES, e->stream));
    el_upload_tables(e, EL_API(gpu_tables)());
    el_upload_weights(e, ctx->weights);
    if (!e->wait()) {
        return "the GPU cannot run this build's kernels";
    }
    el_capture_token(e);
    return e->failure ? "CUDA cannot record a token as a graph" : NULL;
}

static void el_close_engine(el_engine *e)
{
    if (e->token_graph) {
        cudaGraphExecDestroy(e->token_graph);
    }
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
