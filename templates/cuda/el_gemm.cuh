/* SPDX-License-Identifier: MIT */
/* A matrix times many tokens, on tensor cores.
 *
 * A block takes 128 rows by 32 tokens, four groups at a time. Its warps share the tokens, which go
 * through shared memory. Each has 32 rows of its own, which go straight to its registers.
 */
#ifndef EL_GEMM_CUH
#define EL_GEMM_CUH

#include "el_gpu_matmul.cuh"
#include "el_thread_group.cuh"

#define EL_GEMM_WARPS 4u
#define EL_GEMM_BANDS 2u /* of a warp */
#define EL_GEMM_TILES 4u /* of tokens */
#define EL_GEMM_GROUPS 4u
#define EL_GEMM_THREADS (EL_GEMM_WARPS * EL_WARP)
#define EL_GEMM_ROWS (EL_GEMM_WARPS * EL_GEMM_BANDS * EL_BAND)
#define EL_GEMM_TOKENS (EL_GEMM_TILES * EL_TOKEN_TILE)

static_assert(EL_GEMM_THREADS == EL_GEMM_TOKENS * EL_GEMM_GROUPS, "A thread stages one group.");

/* The spare eight words of each line put the lanes that read or write together on other banks. */
struct __align__(16) el_gemm_room {
    int32_t values[EL_GEMM_TOKENS][EL_GEMM_GROUPS * EL_GROUP / 4u + 8u];
    int32_t multipliers[EL_GEMM_GROUPS][EL_GEMM_TOKENS + 8u];
};

static __device__ __forceinline__ el_gemm_room &el_shared_gemm_room()
{
    __shared__ el_gemm_room room;
    return room;
}

/* The grid is [tokens, rows, the matrix's blocks], so that blocks which run together share their
 * weights in L2. A spare token repeats the last one. */
template <uint32_t Format>
static __global__ void __launch_bounds__(EL_GEMM_THREADS, 4)
el_gemm_kernel(el_gpu_matmul m, uint8_t *memory, uint32_t first_row, uint32_t end_row)
{
    el_gemm_room &room = el_shared_gemm_room();
    if (!EL_HAS_MMA) {
        __trap();
        return;
    }
    const uint32_t block = blockIdx.z, groups = m.planes.groups;
    const uint32_t g = el_warp::rank() / 4u, t = el_warp::rank() % 4u;
    const uint32_t first_token = first_row + blockIdx.x * EL_GEMM_TOKENS;
    const uint32_t top = blockIdx.y * EL_GEMM_ROWS + el_warp::index() * EL_GEMM_BANDS * EL_BAND;
    el_pair_reader<Format> readers[EL_GEMM_BANDS] = {
        el_pair_reader<Format>(memory, m.planes, m.stored(block, top + 2u * g)),
        el_pair_reader<Format>(memory, m.planes, m.stored(block, top + EL_BAND + 2u * g))};
    const uint32_t own_token = threadIdx.x / EL_GEMM_GROUPS, own_group = threadIdx.x % EL_GEMM_GROUPS;
    const int32_t *x = m.x(memory, el_least(first_token + own_token, end_row - 1u));
    const int4 *values = (const int4 *)(x + m.values(block));
    const int32_t *multipliers = x + m.multipliers(block);

    int4 sums[EL_GEMM_BANDS][EL_GEMM_TILES] = {};
    for (uint32_t first = 0; first < groups; first += EL_GEMM_GROUPS) {
        el_packed_fragment packed[EL_GEMM_GROUPS][EL_GEMM_BANDS] = {};
#pragma unroll
        for (uint32_t band = 0; band < EL_GEMM_BANDS; band++) {
#pragma unroll
            for (uint32_t i = 0; i < EL_GEMM_GROUPS; i++) {
                if (first + i < groups) {
                    packed[i][band] = readers[band].load(i);
                }
            }
            readers[band].skip(EL_GEMM_GROUPS);
        }
        const uint32_t group = el_least(first + own_group, groups - 1u);
        const int4 low = __ldg(values + 2u * group), high = __ldg(values + 2u * group + 1u);
        const int32_t multiplier = __ldg(multipliers + group);
        __syncthreads(); /* the groups before have been read */
        ((int4 *)room.values[own_token])[2u * own_group] = low;
        ((int4 *)room.values[own_token])[2u * own_group + 1u] = high;
        room.multipliers[own_group][own_token] = multiplier;
        __syncthreads();

#pragma unroll
        for (uint32_t i = 0; i < EL_GEMM_GROUPS; i++) {
            if (first + i >= groups || top >= m.rows) {
                break;
            }
            const el_fragment upper = readers[0].unpack(packed[i][0]);
            const el_fragment lower = readers[1].unpack(packed[i][1]);
#pragma unroll
            for (uint32_t tile = 0; tile < EL_GEMM_TILES; tile++) {
                const uint32_t token = tile * EL_TOKEN_TILE;
                const int2 octet = ((const int2 *)room.values[token + g])[i * EL_OCTETS + t];
                const int2 pair = ((const int2 *)(room.multipliers[i] + token))[t];
                upper.add_to(sums[0][tile], octet, pair);
                lower.add_to(sums[1][tile], octet, pair);
            }
        }
    }

#pragma unroll
    for (uint32_t band = 0; band < EL_GEMM_BANDS; band++) {
        const uint32_t row = top + band * EL_BAND + 2u * g;
        const int32_t even = m.row_scale(memory, block, row), odd = m.row_scale(memory, block, row + 1u);
        const auto write = [&](uint32_t token, int32_t of_even, int32_t of_odd) {
            int32_t *out = m.out(memory, token) + block * m.rows + row;
            if (token < end_row && row < m.rows) {
                out[0] = el_mul_q16(of_even, even);
            }
            if (token < end_row && row + 1u < m.rows) {
                out[1] = el_mul_q16(of_odd, odd);
            }
        };
#pragma unroll
        for (uint32_t tile = 0; tile < EL_GEMM_TILES; tile++) {
            const uint32_t token = first_token + tile * EL_TOKEN_TILE + 2u * t;
            write(token, sums[band][tile].x, sums[band][tile].z);
            write(token + 1u, sums[band][tile].y, sums[band][tile].w);
        }
    }
    if (block == 0 && blockIdx.y == 0 && own_group == 0 && first_token + own_token < end_row) {
        m.write_exponent(memory, first_token + own_token);
    }
}

template <uint32_t Format>
static void el_launch_gemm_of(const el_gpu_matmul &m, uint8_t *memory, const el_pass *pass,
    cudaStream_t stream)
{
    const uint32_t tokens = pass->end_row - pass->first_row;
    const dim3 grid((tokens - 1u) / EL_GEMM_TOKENS + 1u, (m.rows - 1u) / EL_GEMM_ROWS + 1u, m.blocks);
    EL_LAUNCH(el_gemm_kernel<Format>, grid, EL_GEMM_THREADS, stream, m, memory, pass->first_row,
        pass->end_row);
}

#endif
