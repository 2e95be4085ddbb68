/* SPDX-License-Identifier: MIT */
/* Vectors of AVX2, for el_vector.h. */
#ifndef EL_LANES_H
#define EL_LANES_H

#if !defined(__x86_64__) || !defined(__GNUC__)
#error "These kernels need x86-64, and GCC or clang. Export the model again, or with --portable."
#endif

#include "el_instruction.h"
#include "el_step.h"
#include "el_target.h"

/* Functions from here to el_processor.h may use the instructions, whatever the compiler's flags. */
#define EL_WITH_VECTORS __attribute__((target(EL_TARGET)))
#define EL_WITH_DOTS
#define EL_PRAGMA_TEXT(words) _Pragma(#words)
#define EL_PRAGMA(words) EL_PRAGMA_TEXT(words)
#if defined(__clang__)
#pragma clang attribute push(EL_WITH_VECTORS, apply_to = function)
#else
#pragma GCC push_options
EL_PRAGMA(GCC target(EL_TARGET))
#endif

#define EL_LANES 8u

typedef int32_t el_ints __attribute__((vector_size(32)));
typedef uint32_t el_words __attribute__((vector_size(32)));
typedef int16_t el_shorts __attribute__((vector_size(32)));
typedef int32_t el_half __attribute__((vector_size(16)));

EL_X86_BINARY(el_vmax, el_ints, "vpmaxsd")
EL_X86_BINARY(el_vmin, el_ints, "vpminsd")
EL_X86_BINARY(el_vpaddd, el_ints, "vpaddd")
EL_X86_BINARY(el_vpaddw, el_ints, "vpaddw")
EL_X86_BINARY(el_vpmaddwd, el_ints, "vpmaddwd")
EL_X86_BINARY(el_vpmaddubsw, el_ints, "vpmaddubsw")
EL_X86_BINARY(el_vpsignb, el_ints, "vpsignb")
EL_X86_BINARY(el_vpackssdw, el_ints, "vpackssdw")
EL_X86_BINARY(el_vpacksswb, el_ints, "vpacksswb")
EL_X86_BINARY(el_vpermd, el_ints, "vpermd")
EL_X86_UNARY(el_vpabsb, el_ints, "vpabsb {%1, %0|%0, %1}", el_ints)
EL_X86_UNARY(el_vpmovsxwd, el_ints, "vpmovsxwd {%1, %0|%0, %1}", el_half)
EL_X86_UNARY(el_vpmovsxbw, el_shorts, "vpmovsxbw {%1, %0|%0, %1}", el_half)
EL_X86_UNARY(el_vswap_pairs, el_ints, "vpshufd {$0xB1, %1, %0|%0, %1, 0xB1}", el_ints)
EL_X86_UNARY(el_vswap_twos, el_ints, "vpshufd {$0x4E, %1, %0|%0, %1, 0x4E}", el_ints)
EL_X86_UNARY(el_vswap_halves, el_ints, "vpermq {$0x4E, %1, %0|%0, %1, 0x4E}", el_ints)

/* Leaves in every lane what `join` makes of them all. */
#define EL_X86_FOLD(v, join) \
    (v = join(v, el_vswap_halves(v)), v = join(v, el_vswap_twos(v)), v = join(v, el_vswap_pairs(v)))

EL_INLINE int32_t el_vlargest(el_ints v)
{
    EL_X86_FOLD(v, el_vmax);
    return v[0];
}

EL_INLINE int32_t el_vtotal(el_ints v)
{
    EL_X86_FOLD(v, el_vpaddd);
    return v[0];
}

EL_INLINE el_ints el_vlane_numbers(void)
{
    const el_ints numbers = {0, 1, 2, 3, 4, 5, 6, 7};
    return numbers;
}

EL_INLINE el_ints el_vload_few(const int32_t *x, uint32_t count)
{
    const el_ints mask = el_vlane_numbers() < (int32_t)count;
    el_ints v;
    __asm__("vpmaskmovd {(%1), %2, %0|%0, %2, [%1]}" : "=x"(v) : "r"(x), "x"(mask) : "memory");
    return v;
}

EL_INLINE void el_vstore_few(int32_t *out, uint32_t count, el_ints v)
{
    const el_ints mask = el_vlane_numbers() < (int32_t)count;
    __asm__ volatile("vpmaskmovd {%2, %1, (%0)|[%0], %1, %2}"
        : : "r"(out), "x"(mask), "x"(v) : "memory");
}

EL_INLINE el_half el_load_half(const void *from)
{
    el_half half;
    __builtin_memcpy(&half, from, sizeof half);
    return half;
}

EL_INLINE el_ints el_vload_shorts(const int16_t *x)
{
    return el_vpmovsxwd(el_load_half(x));
}

EL_INLINE el_shorts el_vload_bytes(const int8_t *x)
{
    return el_vpmovsxbw(el_load_half(x));
}

/* Packing works within each half of a vector, so the pieces are put back in order after it. */
EL_INLINE void el_vstore_shorts(int16_t *out, el_ints v)
{
    const el_ints packed = el_vpackssdw(v, el_vswap_halves(v));
    __builtin_memcpy(out, &packed, EL_LANES * sizeof *out);
}

EL_INLINE void el_vstore_group(int8_t *out, const el_ints *v)
{
    const el_ints order = {0, 4, 1, 5, 2, 6, 3, 7};
    const el_ints packed =
        el_vpermd(order, el_vpacksswb(el_vpackssdw(v[0], v[1]), el_vpackssdw(v[2], v[3])));
    __builtin_memcpy(out, &packed, sizeof packed);
}

/* Of values that are not negative, by amounts that may be past 31. */
EL_X86_BINARY(el_vshift_down, el_ints, "vpsrlvd")

/* a * b, where both fit signed 16 bits. */
EL_INLINE el_ints el_vmul_short(el_ints a, el_ints b)
{
    return el_vpmaddwd(a, b & 0xFFFF);
}

/* el_mul_q16: the high half's product, plus the top of the low half's. */
EL_INLINE el_ints el_vmul_q16(el_ints wide, el_ints narrow)
{
    const el_ints high = el_vpmaddwd(wide, (el_ints)((el_words)narrow << 16));
    return high + (((wide & 0xFFFF) * narrow) >> 16);
}

#endif
