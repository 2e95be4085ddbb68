/* SPDX-License-Identifier: MIT */
/* Norm. The block takes a whole row, or each warp takes a head. */
#ifndef EL_NORM_CUH
#define EL_NORM_CUH

#include "el_thread_group.cuh"
#include "runtime/el_norm.h"

/* Returns the power of two that the result must still be divided by. Each member reads back only
 * the elements of `out` that it wrote. */
template <class Group>
static __device__ int32_t el_gpu_norm_head(const el_norm_params *p, const el_pass *pass,
    const int32_t *x, int32_t exponent, int32_t *out)
{
    const uint32_t size = p->size;
    int32_t up = 30 - el_bit_length((uint32_t)el_group_absmax<Group>(x, size));
    if (EL_USES(CENTER) && p->mean_factor) {
        int64_t sum = 0;
        EL_SHARE(Group, i, size) {
            sum += el_shift_up(x[i], up);
        }
        sum = Group::reduce(sum, el_sum());
        const int32_t half_mean = (int32_t)(((sum >> p->mean_shift) * p->mean_factor) >> 31);
        EL_SHARE(Group, i, size) {
            out[i] = (el_shift_up(x[i], up) >> 1) - half_mean;
        }
        x = out;
        exponent += 1 - up;
        up = 30 - el_bit_length((uint32_t)el_group_absmax<Group>(x, size));
    }

    uint64_t squares = 0;
#pragma unroll 4
    EL_EACH(Group, i, size) {
        squares += el_sum_squares(x + i, 1, up);
    }
    squares = Group::reduce(squares, el_sum());
    const int32_t dropped = el_max(el_bit_length64(squares) - 30, 0);
    const int32_t eps_power = p->eps_exponent - 2 * (exponent - up + 15);
    const int32_t power = (el_max(dropped, eps_power) + 1) & ~1;
    const int32_t sum = ((int32_t)(squares >> dropped) >> el_amount(power - dropped)) +
                        (p->eps >> el_amount(power - eps_power));
    const uint32_t total = (uint32_t)el_max(sum, 1 << 27);
    const int32_t spare = (32 - el_bit_length(total)) & ~1;

    const int16_t *rsqrt = (const int16_t *)el_constant(pass, p->rsqrt);
    const int16_t *weights = (const int16_t *)el_constant(pass, p->weights);
    const int32_t inverse = (el_lookup(rsqrt, (total << spare) >> 16) * p->root) >> 15;
    el_fill<Group>(out, size, [&](uint32_t i) -> int32_t {
        int32_t scaled;
        el_scale_by_weights(x + i, 1, up, inverse, weights + i, &scaled);
        return scaled;
    });
    return (power - spare) >> 1;
}

static __device__ void el_gpu_norm(const el_norm_params *p, const el_pass *pass, uint32_t row)
{
    const int32_t *source = el_row(pass, &p->x, row), *x = source + p->x.start;
    const uint32_t size = p->size, width = p->out.width;
    int32_t *out = el_row(pass, &p->out.view, row) + EL_HEADER;
    int32_t exponent = p->exponent;
    if (EL_USES(HEAD_NORM) && size < width) {
        for (uint32_t at = el_warp::index() * size; at < width; at += el_warp::count() * size) {
            const int32_t power = el_gpu_norm_head<el_warp>(p, pass, x + at, source[0], out + at);
            EL_SHARE(el_warp, i, size) { /* heads share the row's exponent */
                out[at + i] >>= el_amount(power + 2);
            }
        }
        exponent += 2;
    } else {
        exponent -= el_gpu_norm_head<el_thread_block>(p, pass, x, source[0], out);
    }
    el_open_row(pass, &p->out.view, row, exponent);
}

#endif
