/* SPDX-License-Identifier: MIT */
/* The vector of the long loops, matrices and attention: a 32-bit lane for each sum. */
#ifndef EL_ROWS_H
#define EL_ROWS_H

#include "el_row_width.h"
#include "el_vector.h"

typedef int32_t el_rows __attribute__((vector_size(4u * EL_ROW_LANES)));
typedef uint32_t el_row_words __attribute__((vector_size(4u * EL_ROW_LANES)));

EL_ROWS_BINARY(el_rows_mul16, vpmullw)
EL_ROWS_BINARY(el_rows_dot16, vpmaddwd)
EL_ROWS_WIDEN(el_rows_widened, vpmovsxbw, 2u * EL_ROW_LANES)
EL_ROWS_WIDEN(el_rows_of_bytes, vpmovsxbd, EL_ROW_LANES)

EL_INLINE el_rows el_rows_load(const void *from)
{
    el_rows lanes;
    __builtin_memcpy(&lanes, from, sizeof lanes);
    return lanes;
}

EL_INLINE void el_rows_store(void *to, el_rows lanes)
{
    __builtin_memcpy(to, &lanes, sizeof lanes);
}

/* Four bytes, in every lane. */
EL_INLINE el_rows el_rows_all(const void *from)
{
    const el_rows zero = {0};
    return zero + el_pair_at((const int16_t *)from);
}

#endif
