/* SPDX-License-Identifier: MIT */
/* Norm: weight * x / sqrt(mean(x^2) + eps) for each head, after taking off the mean if asked. */
#ifndef EL_NORM_H
#define EL_NORM_H

#include "el_norm_loops.h"
#include "el_absmax.h"
#include "el_shift.h"
#include "el_step.h"

typedef struct {
    el_output out;
    el_view x;
    el_address weights, rsqrt;
    int32_t eps;          /* eps * size is eps * 2^eps_exponent */
    uint32_t mean_factor; /* ((sum >> mean_shift) * it) >> 31 is half the mean; 0 keeps the mean */
    int16_t eps_exponent, mean_shift;
    int16_t root;     /* sqrt(size), with its exponent in `exponent` */
    int16_t exponent; /* of the result, before the division */
    el_count size;    /* of a head */
} el_norm_params;

/* out = (x << up) / 2 without its mean */
static inline void el_center(const el_norm_params *p, const int32_t *x, int32_t up, int32_t *out)
{
    int64_t sum = 0;
    for (uint32_t i = 0; i < p->size; i++) {
        sum += el_shift_up(x[i], up);
    }
    const int32_t half_mean = (int32_t)(((sum >> p->mean_shift) * p->mean_factor) >> 31);
    for (uint32_t i = 0; i < p->size; i++) {
        out[i] = (el_shift_up(x[i], up) >> 1) - half_mean;
    }
}

/* Returns the power of two that the result must still be divided by. It is never below -2. */
static inline int32_t el_norm_head(const el_norm_params *p, const el_pass *pass, const int32_t *x,
    int32_t exponent, int32_t *out)
{
    int32_t up = 30 - el_magnitude(x, p->size);
    if (EL_USES(CENTER) && p->mean_factor) {
        el_center(p, x, up, out);
        x = out;
        exponent += 1 - up;
        up = 30 - el_magnitude(x, p->size);
    }

    /* The squares plus eps, as total * 2^power with an even power. */
    const uint64_t squares = el_sum_squares(x, p->size, up);
    const int32_t dropped = el_max(el_bit_length64(squares) - 30, 0);
    const int32_t eps_power = p->eps_exponent - 2 * (exponent - up + 15);
    const int32_t power = (el_max(dropped, eps_power) + 1) & ~1;
    const int32_t sum = ((int32_t)(squares >> dropped) >> el_amount(power - dropped)) +
                        (p->eps >> el_amount(power - eps_power));
    const uint32_t total = (uint32_t)el_max(sum, 1 << 27);
    const int32_t spare = (32 - el_bit_length(total)) & ~1;

    const int16_t *rsqrt = (const int16_t *)el_constant(pass, p->rsqrt);
    const int32_t inverse = (el_lookup(rsqrt, (total << spare) >> 16) * p->root) >> 15;
    el_scale_by_weights(x, p->size, up, inverse, (const int16_t *)el_constant(pass, p->weights),
        out);
    return (power - spare) >> 1;
}

EL_HOT static void el_norm_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_norm_params *p = (const el_norm_params *)params;
    const int by_head = EL_USES(HEAD_NORM) && p->size < p->out.width;
    for (uint32_t row = first; row < end; row++) {
        const int32_t *x = el_row(pass, &p->x, row);
        int32_t *out = el_row(pass, &p->out.view, row);
        uint32_t at = 0;
        do {
            int32_t *head = out + EL_HEADER + at;
            const int32_t power = el_norm_head(p, pass, x + p->x.start + at, x[0], head);
            if (by_head) { /* heads share the row's exponent */
                el_shift(head, p->size, 0, el_amount(power + 2), head);
            }
            out[0] = el_exponent(pass, p->exponent) + (by_head ? 2 : -power);
            at += p->size;
        } while (by_head && at < p->out.width);
    }
}

EL_HOT_TABLE static const el_op el_norm = {el_norm_run, NULL, el_trace_row, 0};

#endif
