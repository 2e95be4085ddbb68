/* SPDX-License-Identifier: MIT */
/* Macros that define a function as one instruction.
 *
 * Instructions are named in assembly because immintrin.h takes as long to compile as a whole model.
 * Each has its operands as {AT&T|Intel}, because -masm=intel reverses their order.
 */
#ifndef EL_INSTRUCTION_H
#define EL_INSTRUCTION_H

#include "el_inline.h"

#define EL_X86_UNARY(name, type, instruction, from) \
    EL_INLINE type name(from a) \
    { \
        type result; \
        __asm__(instruction : "=x"(result) : "x"(a)); \
        return result; \
    }
#define EL_X86_BINARY(name, type, instruction) \
    EL_INLINE type name(type a, type b) \
    { \
        type result; \
        __asm__(instruction " {%2, %1, %0|%0, %1, %2}" : "=x"(result) : "x"(a), "x"(b)); \
        return result; \
    }

/* The rest are at the width of el_rows.h. Those that add to a sum are volatile, which keeps their
 * order. Otherwise compilers start all the products first, and spill them. */
#define EL_ROWS_BINARY(name, instruction) \
    EL_INLINE el_rows name(el_rows a, el_rows b) \
    { \
        el_rows result; \
        __asm__(#instruction " {%2, %1, %0|%0, %1, %2}" \
            : "=" EL_ROW_REGISTER(result) : EL_ROW_REGISTER(a), EL_ROW_REGISTER(b)); \
        return result; \
    }
#define EL_ROWS_MULTIPLY_ADD(name, multiply, add) \
    EL_INLINE el_rows name(el_rows sums, el_rows a, el_rows b) \
    { \
        el_rows product; \
        __asm__ volatile(#multiply " {%3, %2, %1|%1, %2, %3}\n\t" #add " {%1, %0, %0|%0, %0, %1}" \
            : "+" EL_ROW_REGISTER(sums), "=&" EL_ROW_REGISTER(product) \
            : EL_ROW_REGISTER(a), EL_ROW_REGISTER(b)); \
        return sums; \
    }
#define EL_ROWS_ACCUMULATE(name, instruction) \
    EL_INLINE el_rows name(el_rows sums, el_rows a, el_rows b) \
    { \
        __asm__ volatile(EL_VNNI_ENCODING #instruction " {%2, %1, %0|%0, %1, %2}" \
            : "+" EL_ROW_REGISTER(sums) : EL_ROW_REGISTER(a), EL_ROW_REGISTER(b)); \
        return sums; \
    }
/* A sign extension of `count` bytes in memory. */
#define EL_ROWS_WIDEN(name, instruction, count) \
    EL_INLINE el_rows name(const uint8_t *bytes) \
    { \
        el_rows result; \
        __asm__(#instruction " {%1, %0|%0, %1}" \
            : "=" EL_ROW_REGISTER(result) : "m"(*(const uint8_t(*)[count])bytes)); \
        return result; \
    }

#endif
