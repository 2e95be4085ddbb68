/* SPDX-License-Identifier: MIT */
/* The instructions that plain CUDA C++ cannot spell. A build for a CPU brings its own. */
#ifndef EL_INSTRUCTIONS_CUH
#define EL_INSTRUCTIONS_CUH

#include <stdint.h>

#define EL_FETCH_BYTES 64u /* what L2 takes from DRAM at once */
#define EL_FIRST_MMA_ARCH 80
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 10 * EL_FIRST_MMA_ARCH
#define EL_HAS_MMA 1
#else
#define EL_HAS_MMA 0
#endif

#ifdef __CUDACC__

#define EL_LAUNCH(kernel, grid, threads, stream, ...) \
    kernel<<<grid, threads, 0, stream>>>(__VA_ARGS__)

/* threadIdx.x, read afresh. Otherwise the compiler would move all that any task derives from it out
 * of the loop over tasks, and run out of registers. */
static __device__ __forceinline__ uint32_t el_thread_index()
{
    uint32_t index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

/* D [16][8] = A [16][32] times B [32][8], in signed bytes, by a whole warp. With g = lane / 4 and
 * t = lane % 4, and four bytes along k in each word, a lane holds:
 *   a = {A[g][4t], A[g + 8][4t], A[g][16 + 4t], A[g + 8][16 + 4t]}
 *   b = {B[4t][g], B[16 + 4t][g]}
 *   d = {D[g][2t], D[g][2t + 1], D[g + 8][2t], D[g + 8][2t + 1]}
 * See "Matrix Fragments for mma.m16n8k32" in the PTX manual. */
static __device__ __forceinline__ int4 el_mma(int4 a, int2 b)
{
    int4 d = make_int4(0, 0, 0, 0);
#if EL_HAS_MMA
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
                 : "=r"(d.x), "=r"(d.y), "=r"(d.z), "=r"(d.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(0));
#else
    __trap();
#endif
    return d;
}

/* Starts some of the GPU's memory on its way to the L2 cache. */
static __device__ __forceinline__ void el_prefetch(const void *memory)
{
    asm volatile("prefetch.L2 [%0];" : : "l"(memory));
}

/* A counter that other blocks raise. */
static __device__ __forceinline__ uint32_t el_poll(const uint32_t *counter)
{
    return *(const volatile uint32_t *)counter;
}

/* Leaves the processor to other warps, between two polls. */
static __device__ __forceinline__ void el_pause()
{
#if __CUDA_ARCH__ >= 700
    __nanosleep(32);
#endif
}

#endif
#endif
