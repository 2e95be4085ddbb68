/* SPDX-License-Identifier: MIT */
/* What the C library asks of a GPU. Both sides compile this file, and neither links the other. */
#ifndef EL_GPU_H
#define EL_GPU_H

#include "el_head.h"
#include "el_logsumexp.h"

/* The GPU reads the library's own step tables, and keeps a copy of the weights and each arena. */
typedef struct el_tables {
    const el_step *steps, *score_steps; /* the second may be null */
    const el_head_params *head;
} el_tables;

/* What a sampler needs to know of the logits. The GPU finds it, so that they never leave it. */
typedef struct {
    uint32_t recent[EDGELLM_RECENT_TOKENS];
    uint32_t penalty;
    /* Ranking finds the best `count` tokens, and if the factor is not 0 it fills the buckets. */
    uint32_t count;
    el_lse_buckets buckets;
    int32_t logits[EDGELLM_MAX_TOP_K];
    uint32_t tokens[EDGELLM_MAX_TOP_K];
    /* Walking passes `draw` of the weight of the tokens that rank below the first entry, in id
     * order, and puts the token that it lands on in that entry. */
    uint32_t walks, depths;
    uint64_t draw;
} el_logit_stats;

/* Every call has finished when it returns. After a failure, calls do nothing. */
typedef struct el_gpu {
    /* Runs the steps from `first` to `end`. The pass points into the host's arenas. */
    void (*run)(struct el_gpu *gpu, const el_pass *pass, uint32_t first, uint32_t end);
    /* Copy part of an arena to the GPU's copy of it, and back. */
    void (*push)(struct el_gpu *gpu, const void *host, size_t size);
    void (*pull)(struct el_gpu *gpu, const void *host, size_t size);
    /* Pulls what a step wrote for the last row of the pass. */
    void (*pull_step)(struct el_gpu *gpu, const el_pass *pass, uint32_t step);
    /* These two follow the head's Quantize. */
    void (*logits)(struct el_gpu *gpu, uint32_t first, uint32_t count, int32_t *logits);
    void (*logit_stats)(struct el_gpu *gpu, el_logit_stats *stats);
    /* Speculation, as el_check.h does it. While the first is null, nothing is drafted. It runs the
     * body's last step and the whole head for each row of the pass. */
    void (*look_ahead)(struct el_gpu *gpu, const el_pass *pass, const el_ahead_rows *rows);
    /* Until the next run, the logits are this row of those, with no Quantize before. */
    void (*take_row)(struct el_gpu *gpu, const int32_t *logits);
    /* Within the GPU's copy of the arenas. It need not have finished before the next call. */
    void (*copy)(struct el_gpu *gpu, void *to, const void *from, size_t size);
    uint32_t row_cost;   /* in place of the export's EL_ROW_COST */
    const char *failure; /* null until something fails */
    edgellm_observer heartbeat;
    void *heartbeat_user;
} el_gpu;

#endif
