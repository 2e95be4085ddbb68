/* SPDX-License-Identifier: MIT */
/* Attention over several whole blocks, for several heads that share them.
 *
 * Within one block each stage waits for the one before. Here a stage runs for all blocks and heads
 * before the next begins, so the processor always has other work, and the heads share the loading
 * and widening of the entries. The results are those of el_score_keys, el_block_softmax and
 * el_accumulate_values.
 */
#ifndef EL_SWEEP_H
#define EL_SWEEP_H

#include "el_accumulate.h"
#include "el_block_softmax.h"
#include "el_query.h"

#define EL_SWEEP_BLOCKS 4u
#define EL_ROW_SLICES 8u /* as KernelSet.row_slices */

typedef struct {
    const el_cache *keys, *values;
    const uint8_t *key_blocks[EL_SWEEP_BLOCKS], *value_blocks[EL_SWEEP_BLOCKS];
    uint32_t n_blocks, n_heads; /* at most EL_SWEEP_BLOCKS and EL_MOST_HEADS */
    int32_t shifts[EL_MOST_HEADS];
    el_softmax_stats found[EL_SWEEP_BLOCKS][EL_MOST_HEADS];
    el_merge merges[EL_SWEEP_BLOCKS][EL_MOST_HEADS];
    int16_t weights[EL_SWEEP_BLOCKS][EL_MOST_HEADS][EL_KEY_BLOCK];
} el_sweep;

/* Fills `found` and `weights`. The values are fetched meanwhile. */
static inline void el_sweep_keys(el_sweep *s, const int16_t *queries, size_t query_stride,
    const int16_t *exp2, int32_t unit_bits)
{
    el_ints below[EL_SWEEP_BLOCKS][EL_MOST_HEADS * EL_LINE_VECTORS];
    int16_t powers[EL_SWEEP_BLOCKS][EL_MOST_HEADS * EL_KEY_BLOCK];
    const uint32_t n_blocks = s->n_blocks, n_heads = EL_USES(SHARED_HEADS) ? s->n_heads : 1u;
    for (uint32_t b = 0; b < n_blocks; b++) {
        const el_lines lines = {el_line(s->keys, s->key_blocks[b], 0), (el_dim(s->keys) + 1u) / 2u,
            queries, query_stride, (uintptr_t)s->value_blocks[b] + EL_BLOCK_SCALES};
        el_prefetch((uintptr_t)s->value_blocks[b], EL_BLOCK_SCALES);
        el_sum_lines_for(n_heads, el_is_int16(s->keys), &lines, below[b]);
    }
    for (uint32_t b = 0; b < n_blocks; b++) {
        for (uint32_t head = 0; head < n_heads; head++) {
            el_ints scores[EL_LINE_VECTORS], *own = below[b] + head * EL_LINE_VECTORS;
            el_ints best = el_vall(EL_MASKED);
            EL_UNROLL
            for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
                scores[part] = el_vscores(own[part], s->key_blocks[b], part, s->shifts[head]);
                best = el_vmax(best, scores[part]);
            }
            const int32_t top = s->found[b][head].best = el_vlargest(best);
            EL_UNROLL
            for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
                own[part] = (el_ints)((uint32_t)(top | 255) - (el_words)scores[part]);
            }
        }
    }
    for (uint32_t b = 0; b < n_blocks; b++) { /* in scalars, which leave the vector units free */
        const uint8_t *low_bytes = (const uint8_t *)below[b];
        for (int16_t *to = powers[b]; to != powers[b] + n_heads * EL_KEY_BLOCK; to += 16) {
            __asm__("" : "+r"(low_bytes));
            EL_UNROLL
            for (uint32_t i = 0; i < 16u; i++, low_bytes += sizeof(int32_t)) {
                ((volatile int16_t *)to)[i] = exp2[*low_bytes];
            }
        }
    }
    for (uint32_t b = 0; b < n_blocks; b++) {
        const uint16_t *scales = el_block_scales(s->value_blocks[b]);
        el_ints factors[EL_LINE_VECTORS], all = {0};
        EL_UNROLL
        for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
            all = el_vmax(all, factors[part] = el_vscales(scales, part));
        }
        const int32_t largest = el_vlargest(all) >> 8;
        EL_UNROLL
        for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
            factors[part] = el_vfactors(factors[part], largest, unit_bits);
        }
        for (uint32_t head = 0; head < n_heads; head++) {
            el_ints total = {0};
            EL_UNROLL
            for (uint32_t part = 0; part < EL_LINE_VECTORS; part++) {
                const uint32_t at = head * EL_LINE_VECTORS + part;
                const el_ints power = el_vload_shorts(powers[b] + at * EL_LANES);
                const el_words drop = (el_words)below[b][at] >> EL_SCORE_BITS;
                const el_ints exp_scores = el_vshift_down(power, (el_ints)drop);
                total += exp_scores;
                el_vstore_shorts(s->weights[b][head] + part * EL_LANES,
                    (el_vmul_short(exp_scores, factors[part]) + (1 << 14)) >> 15);
            }
            s->found[b][head].largest = largest;
            s->found[b][head].total = (uint32_t)el_vtotal(total);
        }
    }
}

/* Joins the blocks to each head's `dim` sums, by `merges`. The next keys are fetched meanwhile. */
static inline void el_sweep_values(const el_sweep *s, uint32_t dim, int32_t *sums)
{
    const uint32_t n_heads = EL_USES(SHARED_HEADS) ? s->n_heads : 1u;
    for (uint32_t b = 0; b < s->n_blocks; b++) {
        const uintptr_t next = (uintptr_t)s->key_blocks[b] + s->n_blocks * s->keys->block_bytes;
        el_prefetch(next, EL_BLOCK_SCALES);
        for (uint32_t first = 0; first < dim; first += EL_LINE_SUMS) {
            const uint8_t *line = el_line(s->values, s->value_blocks[b], first / 2u);
            const el_lines lines = {line, EL_KEY_BLOCK / 2u, s->weights[b][0], EL_KEY_BLOCK,
                next + (size_t)(line - s->value_blocks[b])};
            el_ints mixed[EL_MOST_HEADS * EL_LINE_VECTORS];
            el_sum_lines_for(n_heads, el_is_int16(s->values), &lines, mixed);
            for (uint32_t head = 0; head < n_heads; head++) {
                el_merge_line(mixed + head * EL_LINE_VECTORS, s->merges[b][head], dim - first,
                    sums + head * dim + first);
            }
        }
    }
}

#endif
