/* SPDX-License-Identifier: MIT */
/* The dot product of ARMv8.2. Only functions marked EL_WITH_DOTS use it, so the library needs no
 * compiler flag, and a program can check the processor before it calls them. */
#ifndef EL_SDOT_H
#define EL_SDOT_H

#include "el_vector.h"

#if defined(__ARM_FEATURE_DOTPROD)
#define EL_WITH_DOTS
#elif defined(__clang__)
#define EL_WITH_DOTS __attribute__((target("dotprod")))
#else
#define EL_WITH_DOTS __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

#define EL_QUADS 4u /* of rows, in a tile */

/* Each lane of `dot` gains its four bytes of `rows` times the four bytes in one lane of `x`. */
#define EL_SDOT(dot, rows, x, lane) \
    __asm__("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(dot) : "w"(rows), "w"(x))

/* Adds four rows times 16 columns. rows[i] has the columns from 4 * i. */
EL_WITH_DOTS EL_INLINE el_ints el_dot_16(el_ints dot, const int8x16_t *rows, int8x16_t x)
{
    EL_SDOT(dot, rows[0], x, 0);
    EL_SDOT(dot, rows[1], x, 1);
    EL_SDOT(dot, rows[2], x, 2);
    EL_SDOT(dot, rows[3], x, 3);
    return dot;
}

#endif
