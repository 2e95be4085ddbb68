/* SPDX-License-Identifier: MIT */
/* Embed, Add, Join, Gate, Rope and Store. A block of threads takes one row.
 *
 * Like every op here, each gives the bits of its namesake in runtime/, which has its formula.
 */
#ifndef EL_ELEMENTWISE_CUH
#define EL_ELEMENTWISE_CUH

#include "el_thread_group.cuh"
#include "el_weights.cuh"
#include "runtime/el_add.h"
#include "runtime/el_embed.h"
#include "runtime/el_gate.h"
#include "runtime/el_join.h"
#include "runtime/el_rope.h"
#include "runtime/el_store.h"

static __device__ void el_gpu_embed(const el_embed_params *p, const el_planes &matrix,
    const el_pass *pass, uint32_t row)
{
    const uint8_t *weights = pass->memory[EL_WEIGHTS];
    const uint32_t token = el_embed_index(p, pass, row);
    const int16_t *row_scales = (const int16_t *)(weights + matrix.row_scales());
    const int32_t row_factor = (row_scales[token] * p->scale) >> 10;
    int32_t *out = el_open_row(pass, &p->out.view, row, p->exponent);
    EL_SHARE(el_thread_block, i, p->out.width) {
        out[i] = matrix.value(weights, token, i) * row_factor;
    }
}

static __device__ void el_gpu_add(const el_add_params *p, const el_pass *pass, uint32_t row)
{
    const int32_t *a_row = el_row(pass, &p->a, row), *a = a_row + p->a.start;
    const int32_t *b_row = el_row(pass, &p->b, row), *b = b_row + p->b.start;
    const uint32_t width = p->out.width;
    const el_extent of_a = el_block_extent(a, width, a_row[0]);
    const el_extent of_b = el_block_extent(b, width, b_row[0]);
    const int32_t top = el_max(of_a.top, of_b.top) + 1;
    int32_t *out = el_open_row(pass, &p->out.view, row, top - 30);
    el_fill<el_thread_block>(out, width,
        [&](uint32_t i) { return el_aligned(a[i], of_a, top) + el_aligned(b[i], of_b, top); });
}

static __device__ void el_gpu_join(const el_join_params *p, const el_pass *pass, uint32_t row)
{
    const int32_t *a_row = el_row(pass, &p->a, row), *a = a_row + p->a.start;
    const int32_t *b_row = el_row(pass, &p->b, row), *b = b_row + p->b.start;
    const uint32_t n_heads = p->n_heads, a_dim = p->a_dim, b_dim = p->b_dim;
    const el_extent of_a = el_block_extent(a, n_heads * a_dim, a_row[0]);
    const el_extent of_b = el_block_extent(b, (p->shared ? 1u : n_heads) * b_dim, b_row[0]);
    const int32_t top = el_max(of_a.top, of_b.top);
    int32_t *out = el_open_row(pass, &p->out.view, row, top - 30);
    EL_SHARE(el_thread_block, i, p->out.width) {
        const uint32_t head = i / (a_dim + b_dim), at = i % (a_dim + b_dim);
        const uint32_t b_head = p->shared ? 0u : head;
        out[i] = at < a_dim ? el_aligned(a[head * a_dim + at], of_a, top)
                            : el_aligned(b[b_head * b_dim + at - a_dim], of_b, top);
    }
}

static __device__ void el_gpu_gate(const el_gate_params *p, const el_pass *pass, uint32_t row)
{
    const int32_t *source = el_row(pass, &p->x, row), *x = source + p->x.start;
    const int32_t drop = el_max(el_block_magnitude(x, p->count) - 15, 0);
    const int32_t exponent = source[0] + drop, left = exponent + 15 - p->range_bits;
    const el_lut lut = {
        (const int16_t *)el_constant(pass, p->table), el_clamp(left, 0, 15), el_amount(-left)};
    const uint32_t form = EL_USES(ANY_GATE) ? p->form : (uint32_t)EL_FORM_TIMES_LUT;
    const uint32_t repeat = EL_USES(ANY_GATE) ? p->repeat : 1u, width = p->out.width;
    const int32_t *other_row = p->other.at ? el_row(pass, &p->other, row) : NULL;
    const int32_t *other = other_row ? other_row + p->other.start : NULL;
    int32_t *out = el_open_row(pass, &p->out.view, row,
        el_activated_exponent(form, exponent) + (other ? other_row[0] + 16 : 0));
    el_fill<el_thread_block>(out, width, [&](uint32_t i) -> int32_t {
        const int32_t gate = el_activate(form, lut, x[i / repeat] >> drop, exponent);
        return !EL_USES(ANY_GATE) || other ? el_mul_q16(other[i], gate) : gate;
    });
}

static __device__ void el_gpu_rope(const el_rope_params *p, const el_pass *pass, uint32_t row)
{
    const uint32_t *phases = (const uint32_t *)el_constant(pass, p->phases);
    const int16_t *sine = (const int16_t *)el_constant(pass, p->sine);
    const uint32_t position = el_rope_position(p, pass, row), pairs = p->pairs, dim = p->dim;
    const uint32_t pitch = p->interleaved ? 2u : 1u, partner = p->interleaved ? 1u : pairs;
    const int32_t *source = el_row(pass, &p->x, row), *x = source + p->x.start, gain = p->gain;
    int32_t *out = el_open_row(pass, &p->out.view, row, source[0] + p->shift);
    EL_SHARE(el_thread_block, i, p->n_heads * pairs) {
        const uint32_t pair = i % pairs, at = i / pairs * dim + pair * pitch;
        const uint32_t angle = position * phases[pair] + 0x8000u;
        const int32_t sin = (el_lookup(sine, angle >> 16) * gain) >> 15;
        const int32_t cos = (el_lookup(sine, (angle + 0x40000000u) >> 16) * gain) >> 15;
        const int32_t a = x[at], b = x[at + partner];
        out[at] = el_mul_q16(a, cos) - el_mul_q16(b, sin);
        out[at + partner] = el_mul_q16(b, cos) + el_mul_q16(a, sin);
    }
    if (EL_USES(PARTIAL_ROPE) && 2u * pairs < dim) {
        EL_SHARE(el_thread_block, i, p->out.width) {
            if (i % dim >= 2u * pairs) {
                out[i] = x[i] >> el_amount(p->shift);
            }
        }
    }
}

/* How far entry `i` of any slot is from the slot's first. */
static __device__ uint32_t el_entry_offset(const el_cache *cache, uint32_t i)
{
    const uint32_t within = i % cache->lane_dims;
    return (i - within) * EL_KEY_BLOCK + within * cache->lane_slots;
}

/* A warp takes a head. */
static __device__ void el_gpu_store(const el_store_params *p, const el_pass *pass, uint32_t row)
{
    const el_cache cache = p->cache;
    const uint32_t position = pass->cursor + row, slot = position % EL_KEY_BLOCK;
    const int32_t *source = el_row(pass, &p->x, row);
    for (uint32_t head = el_warp::index(); head < p->n_heads; head += el_warp::count()) {
        const int32_t *x = source + p->x.start + head * cache.dim;
        uint8_t *block = el_block(&cache, pass, head, position);
        const int32_t absmax = el_group_absmax<el_warp>(x, cache.dim);
        const int32_t shift = el_max(el_bit_length((uint32_t)absmax) - 11, 0);
        const int32_t multiplier = el_is_int16(&cache) ? 1 : el_multiplier(absmax, shift);
        if (el_warp::rank() == 0) {
            const int32_t exponent = el_clamp(source[0] + shift + 128, 0, 255);
            ((uint16_t *)block)[slot] = (uint16_t)(exponent << 8 | multiplier);
        }
        EL_SHARE(el_warp, i, cache.dim) {
            const uint32_t at = el_slot_start(&cache, slot) + el_entry_offset(&cache, i);
            if (el_is_int16(&cache)) {
                ((int16_t *)(block + EL_BLOCK_SCALES))[at] = (int16_t)(x[i] >> shift);
            } else {
                ((int8_t *)(block + EL_BLOCK_SCALES))[at] =
                    el_flip(el_divide(x[i], el_divisor_of(multiplier, shift)), at);
            }
        }
    }
}

#endif
