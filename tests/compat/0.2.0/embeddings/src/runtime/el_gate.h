/* SPDX-License-Identifier: MIT */
/* Gate: function(x) * other, where the function takes and gives 16-bit mantissas. */
#ifndef EL_GATE_H
#define EL_GATE_H

#include "el_gate_loop.h"
#include "el_absmax.h"
#include "el_step.h"

enum {
    EL_FORM_TIMES_LUT,
    EL_FORM_IDENTITY,
    EL_FORM_RELU,
    EL_FORM_RELU2,
    EL_FORM_LUT,
    EL_FORM_RELU_PLUS_LUT
};

typedef struct {
    el_output out;
    el_view x, other; /* `other` may be at EL_NOWHERE */
    el_address table;
    el_count count, repeat; /* x has `count` values, and each gates `repeat` of the other's */
    uint8_t form;
    uint8_t range_bits; /* the table spans -2^range_bits to 2^range_bits */
} el_gate_params;

static inline int32_t el_activated_exponent(uint32_t form, int32_t exponent)
{
    switch (form) {
    case EL_FORM_RELU2:
        return 2 * exponent + 15;
    case EL_FORM_LUT:
        return -15;
    case EL_FORM_RELU_PLUS_LUT:
        return el_max(exponent + 1, -14);
    default:
        return exponent;
    }
}

static inline int32_t el_activate(uint32_t form, el_lut lut, int32_t value, int32_t exponent)
{
    const int32_t relu = el_max(value, 0), joint = el_activated_exponent(form, exponent);
    switch (form) {
    case EL_FORM_TIMES_LUT:
        return (value * el_lut_at(lut, value)) >> 15;
    case EL_FORM_RELU:
        return relu;
    case EL_FORM_RELU2:
        return (relu * relu) >> 15;
    case EL_FORM_LUT:
        return el_lut_at(lut, value);
    case EL_FORM_RELU_PLUS_LUT:
        return (relu >> el_amount(joint - exponent)) +
               (el_lut_at(lut, value) >> el_amount(joint + 15));
    default:
        return value;
    }
}

/* The values of x from `first` to `end`. */
EL_HOT static inline void el_gate_row(const el_gate_params *p, const el_pass *pass, uint32_t row,
    uint32_t first, uint32_t end)
{
    const int32_t *source = el_row(pass, &p->x, row), *x = source + p->x.start;
    const int32_t drop = el_max(el_magnitude(x, p->count) - 15, 0), exponent = source[0] + drop;
    const int32_t left = exponent + 15 - p->range_bits;
    const el_lut lut = {
        (const int16_t *)el_constant(pass, p->table), el_clamp(left, 0, 15), el_amount(-left)};
    const int32_t *other = NULL;
    int32_t *out = el_row(pass, &p->out.view, row);

    int32_t joint = EL_USES(ANY_GATE) ? el_activated_exponent(p->form, exponent) : exponent;
    if (!EL_USES(ANY_GATE) || p->other.at) {
        other = el_row(pass, &p->other, row);
        joint += other[0] + 16;
        other += p->other.start + first * p->repeat;
    }
    if (first == 0u) {
        out[0] = joint;
    }
    out += EL_HEADER + first * p->repeat;
    if (!EL_USES(ANY_GATE) || (other && p->form == EL_FORM_TIMES_LUT && p->repeat == 1u)) {
        el_gate_by_lut(x + first, other, end - first, drop, lut, out);
        return;
    }
    for (uint32_t i = first; i < end; i++) {
        const int32_t gate = el_activate(p->form, lut, x[i] >> drop, exponent);
        for (uint32_t j = 0; j < p->repeat; j++) {
            *out++ = other ? el_mul_q16(*other++, gate) : gate;
        }
    }
}

EL_HOT static void el_gate_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_gate_params *p = (const el_gate_params *)params;
    for (uint32_t row = first; row < end; row++) {
        el_gate_row(p, pass, row, 0, p->count);
    }
}

/* A part is four values of x. */
EL_HOT static inline void el_gate_parts(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_gate_params *p = (const el_gate_params *)params;
    el_gate_row(p, pass, pass->first_row, 4u * first, el_least(4u * end, p->count));
}

EL_HOT_TABLE static const el_op el_gate = {el_gate_run, NULL, el_trace_row, 0};

#endif
