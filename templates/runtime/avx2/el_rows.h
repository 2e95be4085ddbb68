/* SPDX-License-Identifier: MIT */
/* The vector of the long loops, int4 and attention: a 32-bit lane for each of eight sums. */
#ifndef EL_ROWS_H
#define EL_ROWS_H

#include "el_vector.h"

#define EL_ROW_LANES 8u
#define EL_BATCH 4u /* as many tokens as 16 registers allow */

typedef el_ints el_rows;

#define el_rows_add16 el_vpaddw
#define el_rows_add32 el_vpaddd
#define el_rows_dot8 el_vpmaddubsw
#define el_rows_dot16 el_vpmaddwd
EL_X86_BINARY(el_rows_mul16, el_rows, "vpmullw", "x")

EL_INLINE el_rows el_rows_load(const uint8_t *bytes)
{
    el_rows lanes;
    __builtin_memcpy(&lanes, bytes, sizeof lanes);
    return lanes;
}

/* Signed bytes, in 16 bits each. */
EL_INLINE el_rows el_rows_widened(const uint8_t *bytes)
{
    return (el_rows)el_vload_bytes((const int8_t *)bytes);
}

/* Each row's byte, in both 16-bit halves of its lane. */
EL_INLINE el_rows el_rows_doubled(const uint8_t *bytes)
{
    el_half twice;
    __asm__("vmovq {%1, %0|%0, %1}\n\tvpunpcklbw %0, %0, %0"
        : "=x"(twice) : "m"(*(const uint8_t(*)[8])bytes));
    return (el_rows)el_vpmovsxbw(twice);
}

#endif
