/* SPDX-License-Identifier: MIT */
/* A step as the GPU has it, and the small ops, of which a block takes one row.
 *
 * Attention, Indexer, Delta and TVM's Linear have a wide stage first, and end here like the rest.
 */
#ifndef EL_ROWS_CUH
#define EL_ROWS_CUH

#include "el_attention.cuh"
#include "el_delta.cuh"
#include "el_elementwise.cuh"
#include "el_gpu_matmul.cuh"
#include "el_indexer.cuh"
#include "el_norm.cuh"
#include "el_quantize.cuh"
#include "el_short_conv.cuh"
#include "runtime/el_head.h"
#include "runtime/el_linear.h"

#define EL_EACH_KIND(apply) \
    apply(embed) apply(norm) apply(quantize) apply(linear) apply(add) apply(join) apply(gate) \
    apply(rope) apply(store) apply(short_conv) apply(indexer) apply(attention) apply(delta) \
    apply(head)

#define EL_NAME_KIND(kind) el_kind_##kind,
enum el_kind { EL_EACH_KIND(EL_NAME_KIND) };

/* A step's parameters as the C library has them, with its pointers moved to the GPU or cleared. */
struct el_gpu_step {
    el_kind kind;
    uint32_t joins;       /* with several rows, it need not wait for all of the step before */
    el_gpu_matmul matmul; /* of a Linear or a Head. An Embed has only its planes */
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
        el_gpu_embed(&step->embed, step->matmul.planes, pass, row);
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
        /* Past its last reduction, a thread reads only its own channels. */
        if (pass->end_row - pass->first_row == 1u) {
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

/* The matrices that stream past push a norm's weights out of the cache before every use. */
static __device__ void el_prefetch_steps(const el_gpu_step *steps, uint32_t count,
    const el_pass *pass)
{
    for (const el_gpu_step *step = steps; step < steps + count; step++) {
        EL_SHARE(el_thread_block, i, EL_IS(step, norm) ? 2u * step->norm.size / EL_FETCH_BYTES : 0u) {
            el_prefetch((const char *)el_constant(pass, step->norm.weights) + i * EL_FETCH_BYTES);
        }
    }
}

#endif
