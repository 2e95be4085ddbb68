/* SPDX-License-Identifier: MIT */
/* Thread groups, which work on one vector together: a warp, or a block of EL_THREADS.
 *
 * Every member must reach each reduction, and all of them get its result. Reductions are integer
 * sums and maxima, so their order changes nothing.
 */
#ifndef EL_THREAD_GROUP_CUH
#define EL_THREAD_GROUP_CUH

#include "el_instructions.cuh"
#include "runtime/el_align.h"
#include "runtime/el_step.h"

#define EL_WARP 32u
#define EL_WARPS (EL_THREADS / EL_WARP) /* a power of two */
#define EL_ALL_LANES 0xFFFFFFFFu

struct el_sum {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct el_most {
    template <class T> __device__ T operator()(T a, T b) const { return a > b ? a : b; }
};

/* Over each aligned run of `lanes` lanes. The whole warp takes part. */
template <class T, class Join>
static __device__ T el_across_lanes(T value, Join join, uint32_t lanes)
{
    for (uint32_t apart = lanes / 2u; apart; apart /= 2u) {
        value = join(value, __shfl_xor_sync(EL_ALL_LANES, value, (int)apart));
    }
    return value;
}

struct el_warp {
    static __device__ uint32_t rank() { return el_thread_index() % EL_WARP; }
    static __device__ uint32_t size() { return EL_WARP; }
    static __device__ uint32_t index() { return el_thread_index() / EL_WARP; }
    static __device__ uint32_t count() { return EL_WARPS; }

    template <class T, class Join> static __device__ T reduce(T value, Join join)
    {
        return el_across_lanes(value, join, EL_WARP);
    }

#if __CUDA_ARCH__ >= 800
    static __device__ int reduce(int value, el_sum) { return __reduce_add_sync(EL_ALL_LANES, value); }
    static __device__ int reduce(int value, el_most) { return __reduce_max_sync(EL_ALL_LANES, value); }
#endif
};

static __device__ uint64_t *el_warp_results()
{
    __shared__ uint64_t results[EL_WARPS];
    return results;
}

struct el_thread_block {
    static __device__ uint32_t rank() { return el_thread_index(); }
    static __device__ uint32_t size() { return EL_THREADS; }

    /* It is also a barrier. */
    template <class T, class Join> static __device__ T reduce(T value, Join join)
    {
        uint64_t *results = el_warp_results();
        value = el_warp::reduce(value, join);
        if (el_warp::rank() == 0) {
            results[el_warp::index()] = (uint64_t)value;
        }
        __syncthreads();
        value = (T)results[0];
        for (uint32_t warp = 1; warp < el_warp::count(); warp++) {
            value = join(value, (T)results[warp]);
        }
        __syncthreads();
        return value;
    }
};

/* Loops over a member's share of 0 to `count`. Neighbours take neighbouring elements. Unrolling
 * costs registers and instruction cache, so it is kept for long loops that only load. */
#define EL_EACH(group, i, count) for (uint32_t i = group::rank(); i < (count); i += group::size())
#define EL_SHARE(group, i, count) _Pragma("unroll 1") EL_EACH(group, i, count)

/* out[i] = value(i) over a member's share. A compiler may not move a load past a store, so this
 * finds several values before it stores any, and their loads are in flight together. */
template <class Group, class Value>
static __device__ void el_fill(int32_t *out, uint32_t count, Value value)
{
    constexpr uint32_t batch = 4;
#pragma unroll 1
    for (uint32_t first = Group::rank(); first < count; first += batch * Group::size()) {
        int32_t values[batch];
#pragma unroll
        for (uint32_t k = 0, i = first; k < batch; k++, i += Group::size()) {
            values[k] = value(i < count ? i : first);
        }
#pragma unroll
        for (uint32_t k = 0, i = first; k < batch; k++, i += Group::size()) {
            if (i < count) {
                out[i] = values[k];
            }
        }
    }
}

/* The group's el_absmax, el_magnitude and el_extent_of. */
template <class Group> static __device__ int32_t el_group_absmax(const int32_t *x, uint32_t count)
{
    int32_t absmax = 0;
#pragma unroll 4
    EL_EACH(Group, i, count) {
        absmax = el_max(absmax, x[i] ^ (x[i] >> 31));
    }
    return Group::reduce(absmax, el_most());
}

static __device__ int32_t el_block_magnitude(const int32_t *x, uint32_t count)
{
    return el_bit_length((uint32_t)el_group_absmax<el_thread_block>(x, count));
}

static __device__ el_extent el_block_extent(const int32_t *x, uint32_t count, int32_t exponent)
{
    return el_extent_of_one(el_group_absmax<el_thread_block>(x, count), exponent);
}

/* One thread writes the row's exponent. Returns where its mantissas go. */
static __device__ int32_t *el_open_row(const el_pass *pass, const el_view *view, uint32_t row,
    int32_t exponent)
{
    int32_t *out = el_row(pass, view, row);
    if (threadIdx.x == 0) {
        out[0] = exponent;
    }
    return out + EL_HEADER;
}

#endif
