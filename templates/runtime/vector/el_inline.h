/* SPDX-License-Identifier: MIT */
/* Vectors stay in registers only if their functions are inlined and their loops unrolled. */
#ifndef EL_INLINE_H
#define EL_INLINE_H

#define EL_INLINE static inline __attribute__((always_inline))

/* With its address sanitizer, GCC would take ten times as long to compile them. */
#if (defined(__clang__) || __GNUC__ >= 8) && !defined(__SANITIZE_ADDRESS__)
#define EL_UNROLL _Pragma("GCC unroll 16")
#define EL_KEEP_LOOP _Pragma("GCC unroll 1")
#else
#define EL_UNROLL
#define EL_KEEP_LOOP
#endif

#endif
