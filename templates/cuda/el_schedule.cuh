/* SPDX-License-Identifier: MIT */
/* The host's list of the stages that make up a pass. */
#ifndef EL_SCHEDULE_CUH
#define EL_SCHEDULE_CUH

#include "el_stages.cuh"

/* Up to this many rows a matmul is a stage among the others, and the pass is one launch. */
#define EL_FEW_ROWS 16u

/* What a step's matmul runs as, when it has more rows than that. */
enum el_gemm_kind { EL_NO_GEMM, EL_TVM_GEMM, EL_TENSOR_GEMM };

struct el_schedule {
    uint32_t count;
    el_stage stages[2u * (EL_BODY_STEPS + 2u)];

    void add(el_work work, uint32_t step, uint32_t tasks)
    {
        const uint32_t first = count ? stages[count - 1u].end : 0u;
        const el_stage stage = {step, 1, (uint16_t)work, first, first + tasks, first};
        stages[count++] = stage;
    }

    /* The stage that ends with the step before this one, if it has that work. */
    el_stage *before(uint32_t step, el_work work)
    {
        el_stage *last = count ? &stages[count - 1u] : NULL;
        return last && last->work == work && last->step + last->n_steps == step ? last : NULL;
    }

    /* A lone row's small ops always share a stage. Those of several rows do if it is safe, which
     * it is not after a Linear: that reads its input, whose memory is free from then on. */
    void add_rows(const el_gpu_step *steps, uint32_t step, uint32_t rows)
    {
        el_stage *last = before(step, EL_WORK_ROWS);
        if (last && last->n_steps < EL_STAGE_STEPS &&
            (rows == 1u || (steps[step].joins && steps[last->step].kind != el_kind_linear))) {
            last->n_steps++;
        } else {
            add(EL_WORK_ROWS, step, rows);
        }
    }

    /* Matrices of different types that read one input need not wait for each other. */
    void add_gemv(const el_gpu_step *steps, uint32_t step, uint32_t rows)
    {
        const el_stage *last = before(step, EL_WORK_GEMV);
        add(EL_WORK_GEMV, step, el_gemv_tasks(steps[step].matmul, rows));
        if (last && steps[step].joins) {
            stages[count - 1u].after = last->after;
        }
    }

    /* A warp that has a head to itself never waits for another, but there must be work for all. */
    void add_attention(uint32_t step, uint32_t heads, uint32_t most_blocks)
    {
        const uint32_t tasks = (heads - 1u) / EL_ATTENTION_WARPS + 1u;
        if (tasks >= most_blocks) {
            add(EL_WORK_HEADS, step, tasks);
        } else {
            add(EL_WORK_ATTENTION, step, heads);
        }
    }

    void fill(const el_gpu_step *steps, uint32_t first, uint32_t end, const el_pass *pass,
        el_gemm_kind gemm, uint32_t most_blocks)
    {
        const uint32_t rows = pass->end_row - pass->first_row;
        count = 0;
        for (uint32_t i = first; i < end; i++) {
            const el_gpu_step *step = &steps[i];
            if (EL_IS(step, linear) && rows > EL_FEW_ROWS && gemm != EL_NO_GEMM) {
                add(EL_WORK_GEMM, i, 0);
                if (gemm == EL_TENSOR_GEMM) { /* it writes its own exponents */
                    continue;
                }
            } else if (EL_IS(step, linear) || EL_IS(step, head)) {
                add_gemv(steps, i, rows);
                continue;
            } else if (EL_IS(step, attention)) {
                add_attention(i, rows * step->attention.n_heads, most_blocks);
            } else if (EL_IS(step, indexer)) {
                add(EL_WORK_RANKS, i, rows * ((pass->cursor + pass->end_row - 1u) / EL_THREADS + 1u));
            } else if (EL_IS(step, delta)) {
                add(EL_WORK_DELTA, i, el_delta_tasks(&step->delta));
            }
            add_rows(steps, i, rows);
            if (EL_IS(step, short_conv) && rows > 1u) {
                add(EL_WORK_HISTORY, i, 1);
            }
        }
    }
};

#endif
