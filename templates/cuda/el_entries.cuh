/* SPDX-License-Identifier: MIT */
/* Sums of a cache's entries times 16-bit factors: the two matmuls of attention.
 *
 * The cache keeps the layout of the CPU's kernels. The tuned ones store the terms of a sum in pairs,
 * with 32 sums side by side in a line. So a lane takes a sum, and one instruction takes a pair.
 */
#ifndef EL_ENTRIES_CUH
#define EL_ENTRIES_CUH

#include "el_elementwise.cuh"

#define EL_PAIRS_LINE (2u * EL_KEY_BLOCK) /* in entries */

static __device__ uint32_t el_entry_bytes(const el_cache *cache)
{
    return el_is_int16(cache) ? 2u : 1u;
}

static __device__ bool el_has_lanes(const el_cache *cache, uint32_t dims, uint32_t slots)
{
    return !EL_CACHE_FLIP && cache->lane_dims == dims && cache->lane_slots == slots;
}

/* For any layout. */
static __device__ int32_t el_entry_at(const uint8_t *entries, bool is_int16, uint32_t offset)
{
    const signed char *byte = (const signed char *)entries + offset; /* blocks are on 16 bytes */
    return is_int16 ? ((const short *)entries)[offset] : el_flip(*byte, (uint32_t)(uintptr_t)byte);
}

/* sum + two 16-bit factors times the pair of entries in a line. */
template <bool IsInt16>
static __device__ __forceinline__ int el_dot_pair(int factors, const uint8_t *pairs, uint32_t line,
    int sum)
{
    if (IsInt16) {
        const int pair = ((const int *)pairs)[line * EL_KEY_BLOCK];
        return sum + (int16_t)factors * (int16_t)pair + (factors >> 16) * (pair >> 16);
    }
    const int pair = ((const unsigned short *)pairs)[line * EL_KEY_BLOCK];
#if __CUDA_ARCH__ >= 610
    return __dp2a_lo(factors, pair, sum);
#else
    return sum + (int16_t)factors * (int8_t)pair + (factors >> 16) * (int8_t)(pair >> 8);
#endif
}

/* `factors` is on 16 bytes. */
template <bool IsInt16>
static __device__ int32_t el_dot_lines_of(const int16_t *factors, const uint8_t *pairs,
    uint32_t n_lines)
{
    constexpr uint32_t batch = 16, line_bytes = EL_PAIRS_LINE * (IsInt16 ? 2u : 1u);
    int32_t sum = 0;
#pragma unroll 1
    for (; n_lines >= batch; n_lines -= batch, factors += 2u * batch, pairs += batch * line_bytes) {
#pragma unroll
        for (uint32_t line = 0; line < batch; line += 4u) {
            const int4 four = ((const int4 *)factors)[line / 4u];
            sum = el_dot_pair<IsInt16>(four.x, pairs, line, sum);
            sum = el_dot_pair<IsInt16>(four.y, pairs, line + 1u, sum);
            sum = el_dot_pair<IsInt16>(four.z, pairs, line + 2u, sum);
            sum = el_dot_pair<IsInt16>(four.w, pairs, line + 3u, sum);
        }
    }
#pragma unroll 1
    for (uint32_t line = 0; line < n_lines; line++) {
        sum = el_dot_pair<IsInt16>(((const int *)factors)[line], pairs, line, sum);
    }
    return sum;
}

static __device__ int32_t el_dot_lines(const el_cache *cache, const int16_t *factors,
    const uint8_t *pairs, uint32_t n_lines)
{
    return el_is_int16(cache) ? el_dot_lines_of<true>(factors, pairs, n_lines)
                              : el_dot_lines_of<false>(factors, pairs, n_lines);
}

/* One key, given its first entry. An odd query is padded with a zero. */
static __device__ int32_t el_dot_key(const el_cache *cache, const int16_t *query,
    const uint8_t *entries)
{
    const uint32_t dim = cache->dim;
    if (el_has_lanes(cache, 2, 1)) {
        return el_dot_lines(cache, query, entries, (dim + 1u) / 2u);
    }
    const uint32_t lane_dims = cache->lane_dims, lane_slots = cache->lane_slots;
    const bool is_int16 = el_is_int16(cache);
    int32_t sum = 0;
    for (uint32_t first = 0; first < dim; first += lane_dims) {
        const uint32_t count = el_least(dim - first, lane_dims);
#pragma unroll 8
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t offset = first * EL_KEY_BLOCK + i * lane_slots;
            sum += query[first + i] * el_entry_at(entries, is_int16, offset);
        }
    }
    return sum;
}

/* Entry `i` of 32 values, given the first entry of each. `block` is null, or the block in which
 * each value with a weight lies at its own slot. */
static __device__ int32_t el_dot_values(const el_cache *cache, const int16_t *weights,
    const uint8_t *const *entries, const uint8_t *block, uint32_t i)
{
    if (block && el_has_lanes(cache, 32, 2)) {
        const uint32_t offset = (i - i % 32u) * EL_KEY_BLOCK + i % 32u * 2u;
        const uint8_t *pairs = block + EL_BLOCK_SCALES + offset * el_entry_bytes(cache);
        return el_dot_lines(cache, weights, pairs, EL_KEY_BLOCK / 2u);
    }
    const uint32_t offset = el_entry_offset(cache, i);
    const bool is_int16 = el_is_int16(cache);
    int32_t sum = 0;
#pragma unroll 8
    for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
        sum += weights[slot] * el_entry_at(entries[slot], is_int16, offset);
    }
    return sum;
}

#endif
