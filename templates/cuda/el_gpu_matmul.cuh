/* SPDX-License-Identifier: MIT */
/* What the matrix kernels are given. runtime/el_matrix.h has their formula. */
#ifndef EL_GPU_MATMUL_CUH
#define EL_GPU_MATMUL_CUH

#include "el_fragment.cuh"

/* EL_MATMUL_FORMATS has a bit for each format that the model multiplies by. */
#define EL_MULTIPLIES(matmul, name) \
    ((EL_MATMUL_FORMATS >> EL_FORMAT_##name & 1) && (matmul).planes.format == EL_FORMAT_##name)

struct el_gpu_matmul {
    size_t x_at, out_at; /* bytes into the allocation: row 0 of a Quantize, and its first result */
    el_planes planes;
    uint32_t x_stride, x_start, out_stride; /* in words */
    uint32_t blocks, rows, padded_rows;     /* the rows are those of one block */
    uint32_t warp_bits; /* with few tokens, 2^warp_bits warps share a band */
    int32_t exponent;

    EL_BOTH uint32_t bands() const { return (rows - 1u) / EL_BAND + 1u; } /* of one block */

    EL_BOTH int32_t *x(uint8_t *memory, uint32_t token) const
    {
        return (int32_t *)(memory + x_at) + (size_t)token * x_stride;
    }

    EL_BOTH int32_t *out(uint8_t *memory, uint32_t token) const
    {
        return (int32_t *)(memory + out_at) + (size_t)token * out_stride;
    }

    /* Words from the start of a row of x to what a block reads there. */
    __device__ uint32_t multipliers(uint32_t block) const { return EL_HEADER + block * planes.groups; }
    __device__ uint32_t values(uint32_t block) const
    {
        return x_start + block * planes.groups * (EL_GROUP / 4u);
    }

    /* Where a block's row is stored. Past its end, a lane reads its last pair and writes nothing. */
    __device__ uint32_t stored(uint32_t block, uint32_t row) const
    {
        return block * padded_rows + el_least(row, padded_rows - 2u + row % 2u);
    }

    __device__ int32_t row_scale(const uint8_t *weights, uint32_t block, uint32_t row) const
    {
        return __ldg((const short *)(weights + planes.row_scales()) + stored(block, row));
    }

    __device__ void write_exponent(uint8_t *memory, uint32_t token) const
    {
        *(out(memory, token) - EL_HEADER) = *x(memory, token) + exponent;
    }
};

/* The same, as TVM's kernels take it. TVM declares nothing const. */
struct el_operands {
    int4 *weights;
    int *fifths;
    signed char *sub_scales;
    short *row_scales;
    int4 *values;
    int *multipliers, *out;
    int n_tokens;
};

#endif
