/* SPDX-License-Identifier: MIT */
/* The kernel that runs the small ops, any number of them in one launch.
 *
 * Linear, Attention, Indexer and Delta have a wide kernel of their own, and end here like the rest.
 */
#ifndef EL_ROWS_CUH
#define EL_ROWS_CUH

#include "el_attention.cuh"
#include "el_delta.cuh"
#include "el_elementwise.cuh"
#include "el_indexer.cuh"
#include "el_norm.cuh"
#include "el_quantize.cuh"
#include "el_short_conv.cuh"
#include "runtime/el_linear.h"

#define EL_EACH_KIND(apply) \
    apply(embed) apply(norm) apply(quantize) apply(linear) apply(add) apply(join) apply(gate) \
    apply(rope) apply(store) apply(short_conv) apply(indexer) apply(attention) apply(delta)

#define EL_NAME_KIND(kind) el_kind_##kind,
enum el_kind { EL_EACH_KIND(EL_NAME_KIND) };

/* A step's parameters as the C library has them, with its pointers moved to the GPU or cleared. */
struct el_gpu_step {
    el_kind kind;
    el_planes planes; /* of an Embed or a Linear */
    union {
#define EL_HOLD_KIND(kind) el_##kind##_params kind;
        EL_EACH_KIND(EL_HOLD_KIND)
    };
};

/* EL_KINDS has a bit for each kind in the model, and the compiler drops the others. */
#define EL_IS(step, name) ((EL_KINDS >> el_kind_##name & 1) && (step)->kind == el_kind_##name)

static __device__ void el_gpu_step_row(const el_gpu_step *step, const el_pass *pass, uint32_t row,
    uint64_t *ranks)
{
    if (EL_IS(step, embed)) {
        el_gpu_embed(&step->embed, step->planes, pass, row);
    } else if (EL_IS(step, norm)) {
        el_gpu_norm(&step->norm, pass, row);
    } else if (EL_IS(step, quantize)) {
        el_gpu_quantize(&step->quantize, pass, row);
    } else if (EL_IS(step, linear)) {
        const el_matrix *matrix = &step->linear.matrix;
        const int32_t exponent = *el_row(pass, &matrix->x, row) + matrix->exponent;
        el_open_row(pass, &step->linear.out.view, row, exponent);
    } else if (EL_IS(step, add)) {
        el_gpu_add(&step->add, pass, row);
    } else if (EL_IS(step, join)) {
        el_gpu_join(&step->join, pass, row);
    } else if (EL_IS(step, gate)) {
        el_gpu_gate(&step->gate, pass, row);
    } else if (EL_IS(step, rope)) {
        el_gpu_rope(&step->rope, pass, row);
    } else if (EL_IS(step, store)) {
        el_gpu_store(&step->store, pass, row);
    } else if (EL_IS(step, short_conv)) {
        el_gpu_short_conv(&step->short_conv, pass, row);
        if (gridDim.x == 1u) { /* past its last reduction, a thread reads only its own channels */
            el_gpu_keep_history(&step->short_conv, pass);
        }
    } else if (EL_IS(step, indexer)) {
        el_gpu_select(&step->indexer, pass, row, ranks);
    } else if (EL_IS(step, attention)) {
        el_gpu_join_heads(&step->attention, pass, row);
    } else if (EL_IS(step, delta)) {
        el_gpu_finish_delta(&step->delta, pass, row);
    }
}

/* A block for each row. With several rows `count` must be 1: the plan reuses a dead tensor's
 * memory, and nothing would keep one block from writing where a slower one still reads.
 * Room for two blocks keeps one within the Nano's limit of 32,768 registers. */
static __global__ void __launch_bounds__(EL_ROW_THREADS, 2)
el_rows_kernel(const el_gpu_step *steps, uint32_t count, const el_pass *pass, uint64_t *ranks)
{
    for (uint32_t i = 0; i < count; i++) {
        el_gpu_step_row(steps + i, pass, pass->first_row + blockIdx.x, ranks);
        __syncthreads();
    }
}

#endif
