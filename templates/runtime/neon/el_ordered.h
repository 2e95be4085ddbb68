/* SPDX-License-Identifier: MIT */
/* Instructions that stay in the order in which they are written. A Cortex-A53 runs them in that
 * order, and waits for any result that is not ready. `python -m tools.linux.cycles` times them. */
#ifndef EL_ORDERED_H
#define EL_ORDERED_H

#include "el_vector.h"

#define EL_WITH_DOTS /* these kernels need nothing beyond NEON */

EL_INLINE int8x16_t el_load_now(const void *from)
{
    int8x16_t v;
    __asm__ volatile("ldr %q0, %1" : "=w"(v) : "m"(*(const int8_t(*)[16])from));
    return v;
}

EL_INLINE void el_load_four(const uint8_t *first, size_t stride, int8x16_t *vectors)
{
    EL_UNROLL
    for (uint32_t i = 0; i < 4u; i++) {
        vectors[i] = el_load_now(first + i * stride);
    }
}

/* Makes the compiler finish four vectors here. */
#define EL_FINISH(v) __asm__ volatile("" : "+w"((v)[0]), "+w"((v)[1]), "+w"((v)[2]), "+w"((v)[3]))

/* One instruction for each of four vectors, so that none needs the result of the one before it. */
#define EL_FOUR_TIMES(instruction, lanes, access, sums, rows, x) \
    __asm__ volatile(instruction " %0.8h, %4." lanes ", %8." lanes "\n\t" \
        instruction " %1.8h, %5." lanes ", %8." lanes "\n\t" \
        instruction " %2.8h, %6." lanes ", %8." lanes "\n\t" \
        instruction " %3.8h, %7." lanes ", %8." lanes \
        : access(sums[0]), access(sums[1]), access(sums[2]), access(sums[3]) \
        : "w"(rows[0]), "w"(rows[1]), "w"(rows[2]), "w"(rows[3]), "w"(x))

/* sums[i] gains, or at first becomes, the 16-bit products of the low halves of rows[i] and x. */
EL_INLINE void el_add_low_products(int16x8_t *sums, const int8x16_t *rows, int8x16_t x,
    int is_first)
{
    if (is_first) {
        EL_FOUR_TIMES("smull", "8b", "=&w", sums, rows, x);
    } else {
        EL_FOUR_TIMES("smlal", "8b", "+&w", sums, rows, x);
    }
}

EL_INLINE void el_add_high_products(int16x8_t *sums, const int8x16_t *rows, int8x16_t x)
{
    EL_FOUR_TIMES("smlal2", "16b", "+&w", sums, rows, x);
}

#endif
