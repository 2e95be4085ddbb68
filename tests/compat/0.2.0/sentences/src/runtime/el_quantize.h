/* SPDX-License-Identifier: MIT */
/* Quantize: rounds a row to int8, with a whole-number multiplier for each group of 32.
 *
 * Its row is the header, an int32 multiplier for each group, the int8 values, and then what each
 * matrix kernel that reads it has prepared from those. Each block is padded to whole groups.
 */
#ifndef EL_QUANTIZE_H
#define EL_QUANTIZE_H

#include "el_matrix.h"
#include "el_absmax.h"
#include "el_compact.h"
#include "el_round.h"

typedef struct {
    const el_matrix_kernel *kernel; /* null: none */
    el_count start;                 /* words from the row's start */
} el_preparation;

typedef struct {
    el_view out; /* its start is that of the values */
    el_view x;
    el_preparation prepared[2];
    int32_t budget; /* the most that a block's multipliers may add up to, so no sum overflows */
    el_count columns, groups, blocks; /* columns and groups are those of one block */
} el_quantize_params;

static inline uint32_t el_block_count(const el_quantize_params *p)
{
    return EL_USES(BLOCKS) ? p->blocks : 1u;
}

static inline int el_within_budget(const el_quantize_params *p, const int32_t *absmaxes,
    int32_t shift)
{
    for (uint32_t block = 0; block < el_block_count(p); block++) {
        int32_t sum = 0;
        for (uint32_t g = 0; g < p->groups; g++) {
            sum += el_multiplier(*absmaxes++, shift);
            if (sum > p->budget) {
                return 0;
            }
        }
    }
    return 1;
}

static inline int32_t el_shift_for(const el_quantize_params *p, const int32_t *absmaxes,
    int32_t largest)
{
    int32_t shift = el_max(el_bit_length((uint32_t)(largest + (largest >> 5))) - 15, 0);
    while ((int32_t)p->groups * 255 > p->budget && !el_within_budget(p, absmaxes, shift)) {
        shift++;
    }
    return shift;
}

/* Apart from its caller, whose loop would otherwise crowd it out of the registers. */
EL_HOT EL_APART static void el_quantize_row(const el_quantize_params *p, const int32_t *source,
    int32_t *out)
{
    const uint32_t columns = p->columns, blocks = el_block_count(p);
    const int32_t *x = source + p->x.start;
    int32_t *const multipliers = out + EL_HEADER; /* they hold the absmaxes at first */
    int8_t *const values = (int8_t *)(out + p->out.start);

    int32_t largest = 0, *multiplier = multipliers;
    const int32_t *at = x;
    for (uint32_t block = 0; block < blocks; block++) {
        uint32_t left = columns;
        do {
            const uint32_t count = el_least(left, EL_GROUP);
            *multiplier = el_absmax(at, count);
            largest = el_max(largest, *multiplier++);
            at += count;
            left -= count;
        } while (left);
    }
    const int32_t shift = el_shift_for(p, multipliers, largest);
    out[0] = source[0] + shift;

    int8_t *group = values;
    multiplier = multipliers;
    for (uint32_t block = 0; block < blocks; block++) {
        uint32_t left = columns;
        do {
            const uint32_t count = el_least(left, EL_GROUP);
            *multiplier = el_multiplier(*multiplier, shift);
            el_round_group(x, count, el_divisor_of(*multiplier++, shift), group);
            group += EL_GROUP;
            x += count;
            left -= count;
        } while (left);
    }
    for (uint32_t i = 0; i < 2u && p->prepared[i].kernel; i++) {
        p->prepared[i].kernel->prepare(values, multipliers, blocks * p->groups,
            out + p->prepared[i].start);
    }
}

EL_HOT static void el_quantize_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_quantize_params *p = (const el_quantize_params *)params;
    do {
        el_quantize_row(p, el_row(pass, &p->x, first), el_row(pass, &p->out, first));
    } while (++first < end);
}

#define EL_MOST_PARTS 64u

/* A part is a group, of a row that has one block. Each call finds the row's shift for itself. */
EL_HOT static inline void el_quantize_parts(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_quantize_params *p = (const el_quantize_params *)params;
    const int32_t *source = el_row(pass, &p->x, pass->first_row), *x = source + p->x.start;
    int32_t *const out = el_row(pass, &p->out, pass->first_row);
    int32_t *const multipliers = out + EL_HEADER;
    int8_t *const values = (int8_t *)(out + p->out.start);
    const uint32_t columns = p->columns;
    int32_t absmaxes[EL_MOST_PARTS], largest = 0;
    uint32_t group = 0;
    do {
        const uint32_t start = group * EL_GROUP;
        absmaxes[group] = el_absmax(x + start, el_least(columns - start, EL_GROUP));
        largest = el_max(largest, absmaxes[group]);
    } while (++group < p->groups);
    const int32_t shift = el_shift_for(p, absmaxes, largest);
    if (first == 0u) {
        out[0] = source[0] + shift;
    }
    for (uint32_t g = first; g < end; g++) {
        multipliers[g] = el_multiplier(absmaxes[g], shift);
        el_round_group(x + g * EL_GROUP, el_least(columns - g * EL_GROUP, EL_GROUP),
            el_divisor_of(multipliers[g], shift), values + g * EL_GROUP);
    }
    for (uint32_t i = 0; i < 2u && p->prepared[i].kernel; i++) {
        const el_matrix_kernel *kernel = p->prepared[i].kernel;
        kernel->prepare(values + first * EL_GROUP, multipliers + first, end - first,
            (uint8_t *)(out + p->prepared[i].start) + first * kernel->prepared_bytes);
    }
}

EL_BEGIN_COMPACT

static uint32_t el_quantize_trace(const void *params, const el_pass *pass, uint32_t row)
{
    const el_quantize_params *p = (const el_quantize_params *)params;
    const int32_t *words = el_row(pass, &p->out, row);
    const int8_t *values = (const int8_t *)(words + p->out.start);
    uint32_t sum = (uint32_t)words[0];
    for (uint32_t i = 0; i < el_block_count(p) * p->groups * EL_GROUP; i++) {
        sum += el_hash(values[i] * words[EL_HEADER + i / EL_GROUP], i);
    }
    return sum;
}

EL_END_COMPACT

EL_HOT_TABLE static const el_op el_quantize = {el_quantize_run, NULL, el_quantize_trace, 0};

#endif
