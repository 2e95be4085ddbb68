/* SPDX-License-Identifier: MIT */
/* A job is work that can stop between pieces and go on later. It lives in the scratch arena. */
#ifndef EL_JOB_H
#define EL_JOB_H

#include "el_copies.h"
#include "el_linear.h"
#include "el_paging.h"

#define EL_UNLIMITED UINT32_MAX
/* Smaller steps take less time than handing them to a thread pool. A board may say otherwise. */
#ifndef EL_PARALLEL_COST
#define EL_PARALLEL_COST 32768u
#endif

/* A context's `busy`. A job is open from its begin to its end, and runs only inside step. */
enum { EL_IDLE, EL_OPEN, EL_RUNNING };

typedef struct el_job el_job;

/* Takes the logits as they stream from the head. `done` returns nonzero to see them again. */
typedef struct {
    void (*take)(el_job *job, uint32_t first, uint32_t count, int32_t *logits);
    int (*done)(el_job *job);
} el_sink;

struct el_job {
    const void *owner; /* first, so that any model which shares the scratch overwrites it */
    el_pass pass;
    int (*advance)(el_context *ctx, el_job *job); /* returns nonzero when the job has ended */
    const el_step *steps;
    uint32_t step, unit;
    uint32_t budget, worked;
    size_t remaining;            /* feeding: tokens from pass.tokens on */
    const el_sink *sink;         /* the head: who gets the logits, and of which ids */
    uint32_t first_id, end_id, next_id;
    uint32_t penalty;            /* for repetition; 0 is none */
    int result;                  /* what step returns at its end */
#ifdef EL_AHEAD_HEADER
    uint32_t second_look; /* see el_ahead.h */
#endif
};

/* Marks what a GPU takes over, in an export for a board that has one. See el_offload.h. */
#ifdef EL_GPU_H
#define EL_IF_GPU(ctx, statement) do { if ((ctx)->gpu) { statement; } } while (0)
#define EL_GPU_FAILED(ctx) ((ctx)->gpu && (ctx)->gpu->failure)
static int el_offload_steps(const el_context *ctx, el_job *job, uint32_t end);
static int el_offload_sampling(const el_context *ctx, el_job *job);
static int el_is_sampling(const el_job *job);
#else
#define EL_IF_GPU(ctx, statement) (void)0
#define EL_GPU_FAILED(ctx) 0
#endif

EL_STATIC_ASSERT(costs_multiply_in_32_bits, EL_PARALLEL_COST <= 65536u);
EL_STATIC_ASSERT(the_job_fits, sizeof(el_job) <= EL_JOB_BYTES);

static inline uint32_t el_stored_crc(const uint8_t *weights)
{
    return ((const uint32_t *)(const void *)weights)[3];
}

static inline el_job *el_job_of(const el_context *ctx)
{
    return (el_job *)(void *)ctx->arenas[0];
}

/* A context is known by its state arena, so the struct itself may move. */
static inline void el_claim_scratch(el_context *ctx)
{
    el_job_of(ctx)->owner = ctx->arenas[1];
    ctx->scored_rows = 0;
}

static inline int el_owns_scratch(const el_context *ctx)
{
    return el_job_of(ctx)->owner == ctx->arenas[1];
}

/* Returns zero if the observer ran another model in the job's scratch. */
static inline int el_observe(const el_context *ctx, uint32_t step)
{
    if (!ctx->observer) {
        return 1;
    }
    ctx->observer(ctx->observer_user, step);
    return el_owns_scratch(ctx);
}

static inline int el_check_idle(const el_context *ctx)
{
    if (!ctx || !ctx->weights) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    return EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : ctx->busy ? EDGELLM_ERROR_BUSY : EDGELLM_OK;
}

EL_HOT static void el_open_pass(const el_context *ctx, el_pass *pass)
{
    pass->memory[EL_WEIGHTS] = (uint8_t *)(uintptr_t)ctx->weights; /* and never written through */
    for (uint32_t i = 0; i < EL_ARENA_COUNT; i++) {
        pass->memory[EL_SCRATCH + i] = ctx->arenas[i];
    }
    el_find_copies(pass);
    el_page_out(pass);
    pass->memory[EL_HIDDEN] = (uint8_t *)el_memory(pass, EL_LAST_HIDDEN_AT);
    pass->tokens = NULL;
    pass->packed = NULL;
    pass->position = ctx->position;
    pass->cursor = ctx->cursor;
    pass->first_row = 0;
    pass->end_row = 1;
}

EL_HOT static el_job *el_open_job(el_context *ctx, int (*advance)(el_context *, el_job *),
    uint32_t step)
{
    el_job *job = el_job_of(ctx);
    el_open_pass(ctx, &job->pass);
    job->advance = advance;
    job->steps = el_steps;
    job->step = step;
    job->unit = 0;
    job->result = EDGELLM_OK;
    ctx->busy = EL_OPEN;
    el_claim_scratch(ctx);
    return job;
}

/* How many of `wanted` pieces the budget pays for. Each call of step gets at least one. */
EL_HOT static uint32_t el_afford(el_job *job, uint64_t cost, uint32_t wanted)
{
    if (job->budget == EL_UNLIMITED) {
        return wanted;
    }
    const uint32_t each = cost < EL_UNLIMITED ? (uint32_t)cost : EL_UNLIMITED;
    const uint32_t count = el_least(job->budget / each, wanted);
    if (!count && !job->worked) {
        job->budget = 0;
        return job->worked = 1;
    }
    job->budget -= count * each;
    job->worked = 1;
    return count;
}

static inline int el_has_helpers(const el_context *ctx)
{
    return EL_STARTS_CORE || ctx->parallel;
}

/* Two cores that read serial memory by turns are slower than one, unless rows share each read. */
static inline int el_suits_two_cores(const el_pass *pass, el_address bulk)
{
    (void)pass;
    (void)bulk;
#if EL_PAGES
    if (pass->panel) {
        return 1;
    }
#endif
#ifdef EL_IS_EXTERNAL
    if (bulk && pass->end_row - pass->first_row < 4u) {
        return !EL_IS_EXTERNAL((uintptr_t)el_memory(pass, bulk));
    }
#endif
    return 1;
}

/* Runs units 0 to `count`, of which there are several. The application's pool goes first. */
static inline void el_spread(const el_context *ctx, edgellm_task task, el_job *job, uint32_t count)
{
#if EL_STARTS_CORE
    if (!ctx->parallel) {
        el_on_both_cores(task, job, count);
        return;
    }
#endif
    ctx->parallel(ctx->parallel_user, task, job, count);
}

EL_HOT static void el_step_task(void *opaque, uint32_t first, uint32_t end)
{
    const el_job *job = (const el_job *)opaque;
    const el_step *step = &job->steps[job->step];
    const uint32_t base = job->unit + (step->units ? 0u : job->pass.first_row);
    step->op->run(step->params, &job->pass, base + first, base + end);
}

#if EL_SPLITS_ROWS
EL_HOT static void el_parts_task(void *opaque, uint32_t first, uint32_t end)
{
    const el_job *job = (const el_job *)opaque;
    const el_step *step = &job->steps[job->step];
    step->run_parts(step->params, &job->pass, first, end);
}
#define EL_BULK_OF(step) ((step)->bulk)
#else
#define EL_BULK_OF(step) ((void)(step), EL_NOWHERE)
#endif

/* The next `count` units of the step. */
static inline void el_run_piece(const el_context *ctx, el_job *job, const el_step *step,
    uint32_t count, uint64_t cost)
{
    if (el_has_helpers(ctx) && (cost >= EL_PARALLEL_COST || count >= EL_PARALLEL_COST ||
                                   (uint32_t)cost * count >= EL_PARALLEL_COST)) {
        if (count > 1u && el_suits_two_cores(&job->pass, EL_BULK_OF(step))) {
            el_spread(ctx, el_step_task, job, count);
            return;
        }
#if EL_SPLITS_ROWS
        if (step->parts && job->pass.end_row - job->pass.first_row == 1u) {
            el_spread(ctx, el_parts_task, job, step->parts);
            return;
        }
#endif
    }
    el_step_task(job, 0, count);
}

/* Runs as much of the current step as the budget allows. Returns nonzero if that was all. */
static inline int el_run_in_pieces(const el_context *ctx, el_job *job)
{
    const el_step *step = &job->steps[job->step];
    const uint32_t rows = job->pass.end_row - job->pass.first_row;
    const uint32_t units = step->units ? step->units : rows;
    uint64_t cost = step->cost;
    if (step->units && rows > 1u) {
        cost *= rows;
    }
    if (step->op->reads_cache) {
        cost *= el_least(job->pass.cursor, EL_CONTEXT) + job->pass.end_row;
    }
    do {
        uint32_t count = units - job->unit;
        if (EL_PAGES && step->op == &el_linear) {
            count = el_page_in(&job->pass, &((const el_linear_params *)step->params)->matrix,
                job->unit, count);
        }
        count = job->budget == EL_UNLIMITED ? count : el_afford(job, cost, count);
        if (count) {
            el_run_piece(ctx, job, step, count, cost);
        }
        el_page_out(&job->pass);
        if (!count) {
            return 0;
        }
        job->unit += count;
    } while (job->unit < units);
    job->unit = 0;
    return 1;
}

static inline void el_run_whole(const el_step *step, const el_pass *pass)
{
    step->op->run(step->params, pass, step->units ? 0u : pass->first_row,
        step->units ? step->units : pass->end_row);
}

/* Runs the steps up to `end`. Returns nonzero if the budget let it get there. */
EL_HOT static int el_run_steps(const el_context *ctx, el_job *job, uint32_t end)
{
    const el_pass *pass = &job->pass;
    const int plain = job->budget == EL_UNLIMITED && !el_has_helpers(ctx) && !EL_PAGES;
    EL_IF_GPU(ctx, return el_offload_steps(ctx, job, end));
    if (plain && !job->unit && !ctx->observer && job->step < end) {
        const el_step *const last = job->steps + end;
        for (const el_step *step = job->steps + job->step; step < last; step++) {
            const el_op *op = step->op;
            el_run_whole(step, pass);
            if (op->finish) {
                op->finish(step->params, pass);
            }
        }
        job->step = end;
    }
    for (; job->step < end; job->step++) {
        const el_step *step = &job->steps[job->step];
        if (plain && !job->unit) {
            el_run_whole(step, pass);
        } else if (!el_run_in_pieces(ctx, job)) {
            return 0;
        }
        if (step->op->finish) {
            step->op->finish(step->params, pass);
        }
        if (!el_observe(ctx, job->step)) {
            return 0;
        }
    }
    return 1;
}

EL_HOT int EL_API(step)(el_context *ctx, uint32_t budget)
{
    if (!ctx || !ctx->weights) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    if (ctx->busy == EL_RUNNING) {
        return EDGELLM_ERROR_BUSY;
    }
    if (ctx->busy) {
        el_job *job = el_job_of(ctx);
        int ended = 0;
        if (el_owns_scratch(ctx)) {
            job->budget = budget;
            job->worked = 0;
            ctx->busy = EL_RUNNING;
            ended = job->advance(ctx, job);
            ctx->busy = EL_OPEN;
            el_end_paging();
        }
        if (!el_owns_scratch(ctx)) {
            return EDGELLM_ERROR_SCRATCH;
        }
        ctx->busy = ended ? EL_IDLE : EL_OPEN;
        if (job->result) {
            return job->result;
        }
    }
    return EL_GPU_FAILED(ctx) ? EDGELLM_ERROR_GPU : ctx->busy ? EDGELLM_PENDING : EDGELLM_OK;
}

/* Finishes the job that a begin function returned `status` for. */
static inline int el_finish(el_context *ctx, int status)
{
    return status < 0 ? status : EL_API(step)(ctx, EL_UNLIMITED);
}

/* Marks what only an export with speculation does. See el_ahead.h. */
#ifdef EL_AHEAD_HEADER
#define EL_IF_AHEAD(statement) do { statement; } while (0)
#include EL_AHEAD_HEADER
#else
#define EL_IF_AHEAD(statement) (void)0
#endif

#endif
