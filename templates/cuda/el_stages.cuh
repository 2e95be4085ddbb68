/* SPDX-License-Identifier: MIT */
/* The kernel that runs a whole pass of a few tokens, and all but the large matmuls of any other.
 *
 * A pass is a list of stages, and a stage has tasks that may run at once. Tasks are numbered
 * through the whole list. Each block draws the next number, waits until the stages before that
 * task's have finished, runs it, and draws again. So a block waits only for blocks that are already
 * running, and the kernel ends however few of them the GPU holds at once.
 *
 * Data passes between blocks as in a grid-wide barrier: the writer's barrier, fence and count, then
 * the reader's poll, fence and barrier. Only weights may be read with __ldg, which heeds no fence.
 */
#ifndef EL_STAGES_CUH
#define EL_STAGES_CUH

#include "el_gemv.cuh"
#include "el_rows.cuh"

#define EL_STAGE_STEPS 8u
#define EL_MOST_POLLS (1u << 26) /* many seconds: a wait that long has gone wrong */

enum el_work {
    EL_WORK_ROWS,      /* a task is the small ops of one row */
    EL_WORK_GEMV,      /* some bands of a matrix */
    EL_WORK_ATTENTION, /* one head of one row */
    EL_WORK_HEADS,     /* the same, for each warp */
    EL_WORK_RANKS,     /* some keys of one row */
    EL_WORK_DELTA,     /* some of one head's state */
    EL_WORK_HISTORY,   /* all of it */
    EL_WORK_GEMM       /* it has no tasks, but a launch of its own */
};

struct el_stage {
    uint32_t step;
    uint16_t n_steps, work;
    uint32_t first, end; /* its tasks */
    uint32_t after;      /* how many tasks must have finished */
};

/* Blocks poll one counter while others raise the other, so each has a cache line. */
struct el_progress {
    uint32_t drawn, spare[31];
    uint32_t finished;
};

struct el_launch {
    uint8_t *memory;
    const el_pass *pass;
    const el_gpu_step *steps;
    const el_stage *stages;
    el_progress *progress;
    uint32_t prefetched_bytes; /* for each block */
    uint32_t end;       /* of the tasks */
    uint32_t overdrawn; /* each block of the pass's earlier launches drew one number too many */
};

/* What a block works on. Its first thread writes this. */
struct el_claim {
    el_stage stage;
    uint32_t index, task;
    uint32_t held; /* the tasks of this stage that it has drawn, and not yet counted as finished */
};

union el_task_room {
    el_head_room head;
    el_gemv_room gemv;
    el_delta_room delta;
};

/* From the tables, which no kernel writes. */
template <class T> static __device__ void el_copy_to_shared(T *to, const T *from, uint32_t count)
{
    EL_SHARE(el_thread_block, i, count * (uint32_t)(sizeof(T) / 4u)) {
        ((uint32_t *)to)[i] = ((const uint32_t *)from)[i];
    }
}

/* Returns whether the block has come to a new stage. Its earlier tasks have ended. */
static __device__ bool el_draw_task(const el_launch &launch, el_claim *claim)
{
    const uint32_t end = claim->stage.end;
    const auto draw = [&] { return atomicAdd(&launch.progress->drawn, 1u) - launch.overdrawn; };
    const bool may_stay = claim->task + 1u < end; /* if not, those who wait need not await a draw */
    if (may_stay && (claim->task = draw()) < end) {
        claim->held++;
        return false;
    }
    if (claim->held) {
        __threadfence();
        atomicAdd(&launch.progress->finished, claim->held);
    }
    claim->task = may_stay ? claim->task : draw();
    claim->held = 1;
    while (claim->task < launch.end && claim->stage.end <= claim->task) {
        claim->stage = launch.stages[claim->index++];
    }
    return true;
}

static __device__ void el_wait_for(const el_progress *progress, uint32_t count)
{
    for (uint32_t polls = 0; el_poll(&progress->finished) < count; polls++) {
        if (polls == EL_MOST_POLLS) {
            __trap();
        }
        el_pause();
    }
    __threadfence();
}

static __device__ void el_run_task(const el_stage &stage, const el_gpu_step *step,
    const el_pass *pass, uint8_t *memory, uint32_t task, el_task_room *room)
{
    const uint32_t rows = pass->end_row - pass->first_row;
    uint64_t *ranks = (uint64_t *)(memory + EL_GPU_RANKS_AT);
    if (stage.work == EL_WORK_GEMV) {
        const el_head_params *head = step->kind == el_kind_head ? &step->head : NULL;
        el_gemv(step->matmul, head, pass, memory, task, &room->gemv);
    } else if (stage.work == EL_WORK_ROWS) {
        for (uint32_t i = 0; i < stage.n_steps; i++) {
            if (i) {
                __syncthreads();
            }
            el_gpu_step_row(step + i, pass, pass->first_row + task, ranks);
        }
    } else if (EL_IS(step, attention)) {
        el_gpu_attention(&step->attention, pass, task, stage.work == EL_WORK_HEADS, &room->head);
    } else if (EL_IS(step, indexer)) {
        el_gpu_rank(&step->indexer, pass, pass->first_row + task % rows, task / rows * EL_THREADS,
            ranks);
    } else if (EL_IS(step, delta)) {
        el_gpu_delta(&step->delta, pass, task, &room->delta);
    } else if (EL_IS(step, short_conv)) {
        el_gpu_keep_history(&step->short_conv, pass);
    }
}

/* Room for three blocks of 256 threads leaves each thread 80 registers. With 64 it spills. */
static __global__ void __launch_bounds__(EL_THREADS, 3) el_stages_kernel(el_launch launch)
{
    __shared__ el_pass pass;
    __shared__ el_claim claim;
    __shared__ bool is_new;
    __shared__ el_gpu_step steps[EL_STAGE_STEPS];
    __shared__ el_task_room room;
    const el_stage &stage = claim.stage;
    el_copy_to_shared(&pass, launch.pass, 1);
    if (threadIdx.x == 0) {
        claim = el_claim();
    }

    for (;;) {
        if (threadIdx.x == 0) {
            is_new = el_draw_task(launch, &claim);
        }
        __syncthreads();
        if (claim.task >= launch.end) {
            return;
        }
        if (is_new) {
            const el_gpu_step *step = launch.steps + stage.step;
            el_copy_to_shared(steps, step, stage.n_steps);
            if (stage.work == EL_WORK_GEMV) {
                el_prefetch_gemv(step->matmul, &pass, launch.memory, claim.task - stage.first,
                    launch.prefetched_bytes);
            } else if (stage.work == EL_WORK_ROWS) {
                el_prefetch_steps(step, stage.n_steps, &pass);
            }
            if (threadIdx.x == 0) {
                el_wait_for(launch.progress, stage.after);
            }
            __syncthreads();
        }
        el_run_task(stage, steps, &pass, launch.memory, claim.task - stage.first, &room);
        __syncthreads();
    }
}

#endif
