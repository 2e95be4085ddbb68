/* SPDX-License-Identifier: MIT */
/* Quantize. Eight lanes take a group, and each makes one word of its values. */
#ifndef EL_QUANTIZE_CUH
#define EL_QUANTIZE_CUH

#include "el_thread_group.cuh"
#include "runtime/el_quantize.h"

#define EL_GROUP_WORDS (EL_GROUP / 4u)

struct el_quad {
    int32_t of[4];
};

/* The mantissas that become a word of the values. Padding, and all that follows it, is zeros. */
static __device__ el_quad el_quad_at(const el_quantize_params *p, const int32_t *x, uint32_t word)
{
    const uint32_t block_words = p->groups * EL_GROUP_WORDS, columns = p->columns;
    const uint32_t block = EL_USES(BLOCKS) ? word / block_words : 0u;
    const uint32_t column = (word - block * block_words) * 4u;
    el_quad quad;
    for (uint32_t i = 0; i < 4u; i++) {
        const bool inside = block < el_block_count(p) && column + i < columns;
        quad.of[i] = inside ? x[block * columns + column + i] : 0;
    }
    return quad;
}

static __device__ bool el_gpu_within_budget(const el_quantize_params *p, const int32_t *absmaxes,
    int32_t shift)
{
    for (uint32_t block = 0; block < el_block_count(p); block++) {
        int32_t sum = 0;
        EL_SHARE(el_thread_block, g, p->groups) {
            sum += el_multiplier(absmaxes[block * p->groups + g], shift);
        }
        if (el_thread_block::reduce(sum, el_sum()) > p->budget) {
            return false;
        }
    }
    return true;
}

static __device__ void el_gpu_quantize(const el_quantize_params *p, const el_pass *pass,
    uint32_t row)
{
    const int32_t *source = el_row(pass, &p->x, row), *x = source + p->x.start;
    int32_t *out = el_row(pass, &p->out, row);
    int32_t *multipliers = out + EL_HEADER; /* they hold the absmaxes at first */
    uint32_t *values = (uint32_t *)(out + p->out.start);
    const uint32_t words = el_block_count(p) * p->groups * EL_GROUP_WORDS;
    const uint32_t whole_warps = (words + EL_WARP - 1u) / EL_WARP * EL_WARP;

    int32_t largest = 0;
    EL_SHARE(el_thread_block, word, whole_warps) {
        const el_quad quad = el_quad_at(p, x, word);
        const int32_t absmax = el_across_lanes(el_absmax(quad.of, 4), el_most(), EL_GROUP_WORDS);
        largest = el_max(largest, absmax);
        if (word < words && word % EL_GROUP_WORDS == 0) {
            multipliers[word / EL_GROUP_WORDS] = absmax;
        }
    }
    largest = el_thread_block::reduce(largest, el_most());
    int32_t shift = el_max(el_bit_length((uint32_t)(largest + (largest >> 5))) - 15, 0);
    while ((int32_t)p->groups * 255 > p->budget && !el_gpu_within_budget(p, multipliers, shift)) {
        shift++;
    }
    el_open_row(pass, &p->out, row, source[0] + shift);

    EL_SHARE(el_thread_block, word, whole_warps) {
        const uint32_t group = word / EL_GROUP_WORDS;
        const int32_t multiplier = el_multiplier(word < words ? multipliers[group] : 0, shift);
        __syncwarp(); /* every lane has read its absmax */
        if (word < words) {
            const el_quad quad = el_quad_at(p, x, word);
            const el_divisor divisor = el_divisor_of(multiplier, shift);
            uint32_t packed = 0;
            for (uint32_t i = 0; i < 4u; i++) {
                packed |= (uint32_t)(uint8_t)el_divide(quad.of[i], divisor) << (8u * i);
            }
            values[word] = packed;
            if (word % EL_GROUP_WORDS == 0) {
                multipliers[group] = multiplier;
            }
        }
    }
}

#endif
