/* SPDX-License-Identifier: MIT */
/* The integer arithmetic that ops share. Right shifts round towards minus infinity. */
#ifndef EL_MATH_H
#define EL_MATH_H

#include <stddef.h>
#include <stdint.h>

#include "el_scalar.h"

#define EL_STATIC_ASSERT(name, condition) typedef char el_assert_##name[(condition) ? 1 : -1]

EL_STATIC_ASSERT(shifts_are_arithmetic, (-1 >> 1) == -1);
typedef struct {
    uint8_t byte;
    int32_t word;
} el_padded; /* the kernels load whole words from structures */
EL_STATIC_ASSERT(build_without_fpack_struct, sizeof(el_padded) == 8u);
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights are little-endian. Build without -mbig-endian, for a little-endian processor."
#endif

#if defined(__GNUC__) && !defined(__CUDACC__)
#define EL_APART __attribute__((noinline))
#else
#define EL_APART
#endif

#define EL_GROUP 32u           /* columns that share a sub-scale and a multiplier */
#define EL_NO_EXPONENT (-1000) /* the exponent of a row of zeros */
#define EL_LOG2_E 3098164009u  /* times 2^31 */

static inline int32_t el_max(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

static inline uint32_t el_least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline int32_t el_clamp(int32_t value, int32_t low, int32_t high)
{
    return value < low ? low : value > high ? high : value;
}

static inline int64_t el_clamp64(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

static inline int32_t el_bit_length64(uint64_t value)
{
    const uint32_t high = (uint32_t)(value >> 32);
    return high ? 32 + el_bit_length(high) : el_bit_length((uint32_t)value);
}

/* A left shift that is defined for negative values too. */
static inline int32_t el_shift_up(int32_t value, int32_t amount)
{
    return (int32_t)((uint32_t)value << amount);
}

/* Interpolates a table of 257 entries at a 16-bit index. */
static inline int32_t el_lookup(const int16_t *table, uint32_t index)
{
    const int16_t *entry = table + (index >> 8);
    return entry[0] + (((entry[1] - entry[0]) * (int32_t)(index & 255u)) >> 8);
}

/* One value's term of a checksum. Terms may be added in any order. */
static inline uint32_t el_hash(int32_t value, uint32_t index)
{
    const uint32_t mixed = (uint32_t)value * 0x85EBCA6Bu + (index + 1u) * 0x9E3779B1u;
    return mixed ^ (mixed >> 15);
}

/* The least multiplier m for which absmax / (m * 2^shift) rounds to int8. */
static inline int32_t el_multiplier(int32_t absmax, int32_t shift)
{
    return (((absmax >> shift) * 517) >> 16) + 1; /* 517 / 2^16 is a little above 1 / 127 */
}

/* Division by multiplier * 2^shift, as a shift and a product of 16-bit values. */
typedef struct {
    int32_t drop;
    int32_t reciprocal;
} el_divisor;

static inline el_divisor el_divisor_of(int32_t multiplier, int32_t shift)
{
    el_divisor divisor;
    divisor.drop = el_max(shift + el_bit_length((uint32_t)multiplier) - 8, 0);
    divisor.reciprocal =
        (int32_t)el_quotient(1u << (22 + divisor.drop - shift), (uint32_t)multiplier);
    return divisor;
}

static inline int8_t el_divide(int32_t value, el_divisor divisor)
{
    return (int8_t)(((value >> divisor.drop) * divisor.reciprocal + (1 << 21)) >> 22);
}

#endif
