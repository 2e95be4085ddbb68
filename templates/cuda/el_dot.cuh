/* SPDX-License-Identifier: MIT */
/* One group of a matrix's row times 32 activations: the leaves of the kernels in matmul.cuh. */
#ifndef EL_DOT_CUH
#define EL_DOT_CUH

#include "runtime/el_math.h"

/* sum + the dot product of four signed bytes. The Nano's sm_53 has no instruction for it. */
static __device__ __forceinline__ int el_dot4(int a, int b, int sum)
{
#if __CUDA_ARCH__ >= 610
    return __dp4a(a, b, sum);
#else
    return sum + (int8_t)a * (int8_t)b + (int8_t)(a >> 8) * (int8_t)(b >> 8) +
           (int8_t)(a >> 16) * (int8_t)(b >> 16) + (a >> 24) * (b >> 24);
#endif
}

static __device__ __forceinline__ int el_dot16(int4 a, int4 b, int sum)
{
    return el_dot4(a.w, b.w, el_dot4(a.z, b.z, el_dot4(a.y, b.y, el_dot4(a.x, b.x, sum))));
}

/* A signed nibble at the top of a byte is 16 times its value, so it needs no sign extension. */
static __device__ __forceinline__ int4 el_top_nibbles(int4 bytes, int up)
{
    const int tops = ~0x0F0F0F0F;
    return make_int4(el_shift_up(bytes.x, up) & tops, el_shift_up(bytes.y, up) & tops,
        el_shift_up(bytes.z, up) & tops, el_shift_up(bytes.w, up) & tops);
}

static __device__ __forceinline__ int el_dot_int4(int4 weights, int4 low, int4 high)
{
    const int sum = el_dot16(el_top_nibbles(weights, 4), low, 0);
    return el_dot16(el_top_nibbles(weights, 0), high, sum) >> 4;
}

static __device__ __forceinline__ int el_dot_int8(int4 first, int4 second, int4 low, int4 high)
{
    return el_dot16(second, high, el_dot16(first, low, 0));
}

#endif
