/* SPDX-License-Identifier: MIT */
/* A matrix times a few tokens, which waits for memory and so reads each weight once.
 *
 * A task is some bands of 16 rows, for up to 8 tokens. A band's warps split its groups, each loads
 * several at once, and they add their sums through shared memory. Several tokens go through a
 * tensor core, which takes the same instructions for 8 as for 2.
 */
#ifndef EL_GEMV_CUH
#define EL_GEMV_CUH

#include "el_gpu_matmul.cuh"
#include "el_thread_group.cuh"
#include "runtime/el_head.h"

/* What a warp takes of a band: as many groups as it loads at once, or enough to repay its start. */
#define EL_FEWEST_GROUPS 8u
#define EL_AMPLE_GROUPS 32u

struct el_gemv_room {
    int32_t sums[EL_WARPS][EL_TOKEN_TILE][EL_BAND];
};

static uint32_t el_gemv_tasks(const el_gpu_matmul &m, uint32_t tokens)
{
    const uint32_t bands = EL_WARPS >> m.warp_bits;
    return ((m.blocks * m.bands() - 1u) / bands + 1u) * ((tokens - 1u) / EL_TOKEN_TILE + 1u);
}

/* A band gets more warps while they have ample work, or while some of the GPU has none. */
static void el_choose_warps(el_gpu_matmul *m, uint32_t most_blocks)
{
    for (m->warp_bits = 0; 1u << m->warp_bits < EL_WARPS; m->warp_bits++) {
        const uint32_t most = el_gemv_tasks(*m, 1) < most_blocks ? EL_FEWEST_GROUPS : EL_AMPLE_GROUPS;
        if (m->planes.groups <= most << m->warp_bits) {
            break;
        }
    }
}

/* Tasks that read the same weights are neighbours. */
struct el_gemv_task {
    uint32_t bands, first_band, first_token, tokens;

    __device__ el_gemv_task(const el_gpu_matmul &m, const el_pass *pass, uint32_t task)
        : bands(EL_WARPS >> m.warp_bits), first_band(task * bands), first_token(pass->first_row),
          tokens(pass->end_row - first_token)
    {
        if (tokens > EL_TOKEN_TILE) {
            const uint32_t tiles = (tokens - 1u) / EL_TOKEN_TILE + 1u;
            first_band = task / tiles * bands;
            first_token += task % tiles * EL_TOKEN_TILE;
            tokens = el_least(pass->end_row - first_token, EL_TOKEN_TILE);
        }
    }
};

/* Where a band lies, counting those of all the blocks. */
struct el_band {
    uint32_t block, row;

    __device__ el_band(const el_gpu_matmul &m, uint32_t index)
        : block(EL_USES(BLOCKS) && m.blocks > 1u ? el_least(index / m.bands(), m.blocks - 1u) : 0u),
          row((index - block * m.bands()) * EL_BAND)
    {
    }
};

/* One warp's part of a task. */
struct el_gemv_part {
    const el_gpu_matmul &m;
    const uint8_t *weights;
    const int32_t *x;
    uint32_t tokens;
    el_band band;
    uint32_t slice, slices;
    int32_t (*sums)[EL_BAND];

    /* Lanes 0 to 15 take the even groups of a row each, and the others the odd groups. */
    template <uint32_t Format, uint32_t Tokens> __device__ void by_lanes() const
    {
        constexpr uint32_t batch = Format == EL_FORMAT_INT8 || Tokens > 1u ? 2u : 4u;
        const uint32_t lane = el_warp::rank(), groups = m.planes.groups, step = slices * 2u * batch;
        const uint32_t row = m.stored(band.block, band.row + lane % EL_BAND);
        const el_row_reader<Format> start(weights, m.planes, row, 0);
        const int32_t *values = x + m.values(band.block), *multipliers = x + m.multipliers(band.block);
        const uint32_t stride = m.x_stride;
        int32_t own[Tokens] = {};
        for (uint32_t first = slice * 2u * batch + lane / EL_BAND; first < groups; first += step) {
            el_row_reader<Format> reader = start;
            reader.skip(first);
            el_cell cells[batch] = {};
#pragma unroll
            for (uint32_t i = 0; i < batch; i++) {
                if (first + 2u * i < groups) {
                    cells[i] = reader.load(2u * i);
                }
            }
#pragma unroll
            for (uint32_t i = 0; i < batch; i++) {
                const uint32_t group = el_least(first + 2u * i, groups - 1u); /* or zeros meet it */
#pragma unroll
                for (uint32_t token = 0; token < Tokens; token++) {
                    if (Tokens == 1u || token < tokens) {
                        const int4 *bytes = (const int4 *)(values + token * stride) + 2u * group;
                        own[token] += reader.dot(cells[i], bytes[0], bytes[1]) *
                                      (cells[i].sub_scale * multipliers[token * stride + group]);
                    }
                }
            }
        }
#pragma unroll
        for (uint32_t token = 0; token < Tokens; token++) {
            const int32_t sum = own[token] + __shfl_xor_sync(EL_ALL_LANES, own[token], EL_BAND);
            if (lane < EL_BAND) {
                sums[token][lane] = sum;
            }
        }
    }

    /* A spare token repeats the last one. */
    template <uint32_t Format> __device__ void on_tensor_cores() const
    {
        constexpr uint32_t batch = Format == EL_FORMAT_INT4 ? 8u : 4u;
        const uint32_t g = el_warp::rank() / 4u, t = el_warp::rank() % 4u, last = tokens - 1u;
        const uint32_t groups = m.planes.groups, step = slices * batch, stride = m.x_stride;
        const el_pair_reader<Format> start(weights, m.planes, m.stored(band.block, band.row + 2u * g));
        const int2 *octets = (const int2 *)(x + el_least(g, last) * stride + m.values(band.block)) + t;
        const int32_t *even = x + el_least(2u * t, last) * stride + m.multipliers(band.block);
        const uint32_t to_odd = 2u * t < last ? stride : 0u;
        int4 own = make_int4(0, 0, 0, 0);
        for (uint32_t first = slice * batch; first < groups; first += step) {
            el_pair_reader<Format> reader = start;
            reader.skip(first);
            el_packed_fragment packed[batch] = {};
#pragma unroll
            for (uint32_t i = 0; i < batch; i++) {
                if (first + i < groups) {
                    packed[i] = reader.load(i);
                }
            }
            const int2 *octet = octets + first * EL_OCTETS;
            const int32_t *multiplier = even + first, *odd = multiplier + to_odd;
#pragma unroll
            for (uint32_t i = 0; i < batch; i++) {
                if (first + i < groups) {
                    reader.unpack(packed[i])
                        .add_to(own, octet[i * EL_OCTETS], make_int2(multiplier[i], odd[i]));
                }
            }
        }
        sums[2u * t][2u * g] = own.x;
        sums[2u * t + 1u][2u * g] = own.y;
        sums[2u * t][2u * g + 1u] = own.z;
        sums[2u * t + 1u][2u * g + 1u] = own.w;
    }

    template <uint32_t Format> __device__ void run() const
    {
        if (tokens == 1u || EL_MOST_ROWS == 1u) {
            by_lanes<Format, 1>();
        } else if (EL_HAS_MMA) {
            on_tensor_cores<Format>();
        } else {
            by_lanes<Format, EL_TOKEN_TILE>();
        }
    }
};

/* `head` is null for a Linear. */
static __device__ void el_gemv(const el_gpu_matmul &m, const el_head_params *head,
    const el_pass *pass, uint8_t *memory, uint32_t index, el_gemv_room *room)
{
    const el_gemv_task task(m, pass, index);
    const uint32_t first = task.first_token, warp = el_warp::index();
    const uint32_t slices = 1u << m.warp_bits, slice = warp & (slices - 1u);
    const el_band band(m, task.first_band + (warp >> m.warp_bits));
    const uint32_t row = band.row + el_warp::rank() % EL_BAND;
    const int32_t row_scale = m.row_scale(memory, band.block, row); /* it sets out early */

    const el_gemv_part part = {
        m, memory, m.x(memory, first), task.tokens, band, slice, slices, room->sums[warp]};
    if (EL_MULTIPLIES(m, INT4)) {
        part.run<EL_FORMAT_INT4>();
    } else if (EL_MULTIPLIES(m, INT5)) {
        part.run<EL_FORMAT_INT5>();
    } else if (EL_MULTIPLIES(m, INT8)) {
        part.run<EL_FORMAT_INT8>();
    }
    __syncthreads();

    /* Each half of each of the band's warps finishes a token at a time. */
    for (uint32_t token = 2u * slice + el_warp::rank() / EL_BAND; token < task.tokens && row < m.rows;
         token += 2u * slices) {
        int32_t sum = 0;
#pragma unroll
        for (uint32_t i = 0; i < EL_WARPS; i++) {
            sum += i < slices ? room->sums[warp - slice + i][token][row % EL_BAND] : 0;
        }
        sum = el_mul_q16(sum, row_scale);
        if (head) {
            el_scale_logits(head, pass, *m.x(memory, first + token), 1, &sum);
        } else if (band.block == 0 && row == 0) {
            m.write_exponent(memory, first + token);
        }
        m.out(memory, first + token)[band.block * m.rows + row] = sum;
    }
}

/* Weights depend on no stage, so a task's can travel while its block waits for x. */
static __device__ void el_prefetch_gemv(const el_gpu_matmul &m, const el_pass *pass,
    const uint8_t *weights, uint32_t index, uint32_t most_bytes)
{
    constexpr uint32_t line = EL_FETCH_BYTES;
    const el_gemv_task task(m, pass, index);
    const el_band band(m, task.first_band);
    const el_planes &planes = m.planes;
    const uint32_t row = m.stored(band.block, band.row);
    const size_t first = planes.cell(row - row % planes.tile_rows(), 0), left = planes.cells() - first;
    const uint32_t size = el_vectors(planes.format) * EL_VECTOR_BYTES;
    const uint32_t wanted = el_least(task.bands * EL_BAND * planes.groups, most_bytes / size);
    const uint32_t cells = left < wanted ? (uint32_t)left : wanted;
    EL_SHARE(el_thread_block, i, cells * size / line) {
        el_prefetch(weights + planes.at + first * size + i * line);
    }
    EL_SHARE(el_thread_block, i, el_is_int5(planes.format) ? cells * 4u / line : 0u) {
        el_prefetch(weights + planes.fifths() + first * 4u + i * line);
    }
    EL_SHARE(el_thread_block, i, el_has_sub_scales(planes.format) ? cells / line : 0u) {
        el_prefetch(weights + planes.sub_scales() + first + i * line);
    }
}

#endif
