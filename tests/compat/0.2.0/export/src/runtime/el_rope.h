/* SPDX-License-Identifier: MIT */
/* Rope: rotates the first pairs of each head by position * phases[pair], times a gain. */
#ifndef EL_ROPE_H
#define EL_ROPE_H

#include "el_place.h"
#include "el_rotate.h"
#include "el_shift.h"

typedef struct {
    el_output out;
    el_view x;
    el_address phases; /* uint32 fractions of a turn for each position */
    el_address sine;
    uint16_t gain;  /* at most 2^15, which stands for 2^(shift - 1) */
    uint16_t shift; /* what the exponent gains */
    el_count n_heads, dim, pairs;
    el_count interleaved;
    el_count limit; /* 0, or the position that later ones are held to */
} el_rope_params;

static inline uint32_t el_rope_position(const el_rope_params *p, const el_pass *pass, uint32_t row)
{
    if (EL_USES(ENDLESS)) {
        return p->limit ? el_least(pass->cursor + row, p->limit) : pass->position + row;
    }
    return el_place_of(pass, row).position;
}

/* The pairs from `first` to `end` of every head. A partial rotation takes them all. */
EL_HOT static inline void el_rope_pairs(const el_rope_params *p, const el_pass *pass, uint32_t row,
    uint32_t first, uint32_t end)
{
    const uint32_t *phases = (const uint32_t *)el_constant(pass, p->phases);
    const int16_t *sine = (const int16_t *)el_constant(pass, p->sine);
    el_rotation rotation;
    rotation.pitch = p->interleaved ? 2u : 1u;
    rotation.partner = p->interleaved ? 1u : p->pairs;
    rotation.dim = p->dim;
    rotation.n_heads = p->n_heads;
    const uint32_t position = el_rope_position(p, pass, row);
    const int32_t *x = el_row(pass, &p->x, row);
    int32_t *out = el_row(pass, &p->out.view, row);
    if (first == 0u) {
        out[0] = x[0] + p->shift;
    }
    x += p->x.start;
    out += EL_HEADER;
    if (EL_USES(PARTIAL_ROPE) && 2u * p->pairs < p->dim) {
        el_shift(x, p->out.width, 0, el_amount(p->shift), out);
    }
    for (uint32_t pair = first; pair < end; pair += EL_ROTATION_PAIRS) {
        rotation.pairs = el_least(end - pair, EL_ROTATION_PAIRS);
        for (uint32_t i = 0; i < rotation.pairs; i++) {
            const uint32_t angle = position * phases[pair + i] + 0x8000u;
            rotation.sin[i] = (el_lookup(sine, angle >> 16) * p->gain) >> 15;
            rotation.cos[i] = (el_lookup(sine, (angle + 0x40000000u) >> 16) * p->gain) >> 15;
        }
        el_rotate(&rotation, x + pair * rotation.pitch, out + pair * rotation.pitch);
    }
}

EL_HOT static void el_rope_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_rope_params *p = (const el_rope_params *)params;
    for (uint32_t row = first; row < end; row++) {
        el_rope_pairs(p, pass, row, 0, p->pairs);
    }
}

/* A part is a pair. */
EL_HOT static inline void el_rope_parts(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    el_rope_pairs((const el_rope_params *)params, pass, pass->first_row, first, end);
}

EL_HOT_TABLE static const el_op el_rope = {el_rope_run, NULL, el_trace_row, 0};

#endif
