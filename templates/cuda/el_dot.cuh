/* SPDX-License-Identifier: MIT */
/* One cell of a matrix times 32 activations, without tensor cores. */
#ifndef EL_DOT_CUH
#define EL_DOT_CUH

#include "el_weights.cuh"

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

/* An octet's values at the tops of eight bytes, where they need no sign extension. That is 16
 * times an int4 value, and 8 times an int5 one. `fifths` has the octet's bits lowest. */
static __device__ __forceinline__ int2 el_raised_octet(int nibbles, uint32_t fifths)
{
    const uint32_t tops = 0xF0F0F0F0u, below = 0x08080808u;
    return make_int2((int)(((uint32_t)nibbles << 4 & tops) | (fifths << 3 & below)),
        (int)(((uint32_t)nibbles & tops) | (fifths << 2 & below)));
}

static __device__ __forceinline__ int el_dot_raised(int4 nibbles, uint32_t fifths, int4 low,
    int4 high)
{
    const int2 a = el_raised_octet(nibbles.x, fifths), b = el_raised_octet(nibbles.y, fifths >> 2);
    const int2 c = el_raised_octet(nibbles.z, fifths >> 4);
    const int2 d = el_raised_octet(nibbles.w, fifths >> 6);
    const int sum = el_dot16(make_int4(a.x, a.y, b.x, b.y), low, 0);
    return el_dot16(make_int4(c.x, c.y, d.x, d.y), high, sum);
}

static __device__ __forceinline__ int el_dot_int4(int4 nibbles, int4 low, int4 high)
{
    return el_dot_raised(nibbles, 0, low, high) >> 4;
}

static __device__ __forceinline__ int el_dot_int5(int4 nibbles, int fifths, int4 low, int4 high)
{
    return el_dot_raised(nibbles, (uint32_t)fifths, low, high) >> 3;
}

static __device__ __forceinline__ int el_dot_int8(int4 first, int4 second, int4 low, int4 high)
{
    return el_dot16(second, high, el_dot16(first, low, 0));
}

/* A cell as a thread loads it. The compiler drops what the format lacks. */
struct el_cell {
    int4 first, second;
    int fifths, sub_scale;
};

/* One row of a matrix, from some group on. */
template <uint32_t Format> struct el_row_reader {
    const uint8_t *values; /* from an octet on */
    const int *fifths;
    const signed char *sub_scales;

    __device__ el_row_reader(const uint8_t *weights, el_planes planes, uint32_t row, uint32_t octet)
    {
        planes.format = Format; /* so that its sizes are constants */
        values = weights + planes.octet(row, 0, octet);
        fifths = (const int *)(weights + planes.fifths()) + planes.cell(row, 0);
        sub_scales = (const signed char *)weights + planes.sub_scales() + planes.cell(row, 0);
    }

    __device__ void skip(uint32_t groups)
    {
        const size_t cells = (size_t)groups * el_tile_rows(Format);
        values += cells * el_vectors(Format) * EL_VECTOR_BYTES;
        fifths += cells;
        sub_scales += cells;
    }

    __device__ el_cell load(uint32_t group) const
    {
        const uint32_t cell = group * el_tile_rows(Format);
        const int4 *vector = (const int4 *)values + cell * el_vectors(Format);
        el_cell found;
        found.second = found.first = __ldg(vector);
        found.fifths = Format == EL_FORMAT_INT5 ? __ldg(fifths + cell) : 0;
        found.sub_scale = Format == EL_FORMAT_INT8 ? 1 : __ldg(sub_scales + cell);
        if (Format == EL_FORMAT_INT8) {
            found.second = __ldg(vector + el_tile_rows(Format));
        }
        return found;
    }

    static __device__ int dot(const el_cell &cell, int4 low, int4 high)
    {
        return Format == EL_FORMAT_INT4   ? el_dot_int4(cell.first, low, high)
               : Format == EL_FORMAT_INT5 ? el_dot_int5(cell.first, cell.fifths, low, high)
                                          : el_dot_int8(cell.first, cell.second, low, high);
    }
};

#endif
