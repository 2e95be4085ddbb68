/* SPDX-License-Identifier: MIT */
/* Vectors stay in registers only if their functions are inlined and their loops unrolled. */
#ifndef EL_INLINE_H
#define EL_INLINE_H

#define EL_INLINE static inline __attribute__((always_inline))

#if defined(__clang__) || __GNUC__ >= 8
#define EL_UNROLL _Pragma("GCC unroll 16")
#else
#define EL_UNROLL
#endif

#endif
