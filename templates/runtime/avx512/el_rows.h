/* SPDX-License-Identifier: MIT */
/* The vector of the long loops, int4 and attention: a 32-bit lane for each of 16 sums. The other
 * loops stay with AVX2. */
#ifndef EL_ROWS_H
#define EL_ROWS_H

#include "el_vector.h"

#define EL_ROW_LANES 16u
#define EL_BATCH 8u

typedef int32_t el_rows __attribute__((vector_size(64)));

EL_X86_BINARY(el_rows_add16, el_rows, "vpaddw", "v")
EL_X86_BINARY(el_rows_add32, el_rows, "vpaddd", "v")
EL_X86_BINARY(el_rows_dot8, el_rows, "vpmaddubsw", "v")
EL_X86_BINARY(el_rows_dot16, el_rows, "vpmaddwd", "v")
EL_X86_BINARY(el_rows_mul16, el_rows, "vpmullw", "v")

EL_INLINE el_rows el_rows_load(const uint8_t *bytes)
{
    el_rows lanes;
    __builtin_memcpy(&lanes, bytes, sizeof lanes);
    return lanes;
}

/* Signed bytes, in 16 bits each. */
EL_INLINE el_rows el_rows_widened(const uint8_t *bytes)
{
    el_rows lanes;
    __asm__("vpmovsxbw {%1, %0|%0, %1}" : "=v"(lanes) : "m"(*(const uint8_t(*)[32])bytes));
    return lanes;
}

/* Each row's byte, in both 16-bit halves of its lane. */
EL_INLINE el_rows el_rows_doubled(const uint8_t *bytes)
{
    el_rows lanes;
    __asm__("vpmovsxbd {%1, %0|%0, %1}" : "=v"(lanes) : "m"(*(const uint8_t(*)[16])bytes));
    return (lanes & 0xFFFF) | (el_rows)((uint32_t __attribute__((vector_size(64))))lanes << 16);
}

#endif
