/* SPDX-License-Identifier: MIT */
/* The loops in this folder are the portable ones, written once for any width of vector with the
 * vector extensions of GCC and clang. The portable files state what each computes.
 *
 * An instruction set's el_lanes.h gives the types, and the few operations that C has no sign for.
 */
#ifndef EL_VECTOR_H
#define EL_VECTOR_H

#include "el_inline.h"
#include "el_lanes.h"
#include "el_step.h"

#define EL_VECTORS_OF(count) ((count) / EL_LANES)

/* `left` counts the values from `x` to the end of their run. Lanes past it read as zero. */
EL_INLINE el_ints el_vload(const int32_t *x, uint32_t left)
{
    el_ints v;
    if (__builtin_expect(left < EL_LANES, 0)) {
        return el_vload_few(x, left);
    }
    __builtin_memcpy(&v, x, sizeof v);
    return v;
}

EL_INLINE void el_vstore(int32_t *out, uint32_t left, el_ints v)
{
    if (__builtin_expect(left < EL_LANES, 0)) {
        el_vstore_few(out, left, v);
    } else {
        __builtin_memcpy(out, &v, sizeof v);
    }
}

EL_INLINE el_ints el_vall(int32_t value)
{
    const el_ints zero = {0};
    return zero + value;
}

EL_INLINE el_ints el_vshift_up(el_ints v, int32_t amount)
{
    return (el_ints)((el_words)v << amount);
}

EL_INLINE el_ints el_vamount(el_ints amount)
{
    return el_vmin(el_vmax(amount, el_vall(0)), el_vall(31));
}

/* The address need not be a valid one. */
EL_INLINE void el_prefetch(uintptr_t at, size_t bytes)
{
    EL_UNROLL
    for (size_t line = 0; line < bytes; line += 64u) {
        __builtin_prefetch((const void *)(at + line));
    }
}

/* Two neighbouring 16-bit values, the first in the low half. */
EL_INLINE int32_t el_pair_at(const int16_t *values)
{
    int32_t pair;
    __builtin_memcpy(&pair, values, sizeof pair);
    return pair;
}

/* Plain loads are faster than x86's gather on most processors. */
EL_INLINE el_ints el_vpairs_at(const int16_t *table, el_ints index)
{
    el_ints pairs = {0};
    EL_UNROLL
    for (uint32_t lane = 0; lane < EL_LANES; lane++) {
        pairs[lane] = el_pair_at(table + (uint32_t)index[lane]);
    }
    return pairs;
}

#endif
