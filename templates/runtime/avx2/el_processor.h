/* SPDX-License-Identifier: MIT */
/* Ends the code that el_lanes.h has compiled for wide vectors, and checks that they are there.
 * The engine comes after this file, so init runs on any x86-64. */
#ifndef EL_PROCESSOR_H
#define EL_PROCESSOR_H

#include "el_vector.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#include <cpuid.h>

/* Not the macros of cpuid.h, which older compilers cannot assemble under -masm=intel. */
#define EL_CPUID(leaf, part, a, b, c, d)                                                           \
    __asm__ volatile("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(part))

/* The operating system must also save the wide registers. */
static inline int el_processor_is_able(void)
{
    uint32_t highest, a, b, c, d;
    EL_CPUID(0, 0, highest, b, c, d);
    EL_CPUID(1, 0, a, b, c, d);
    if (highest < 7u || !(c & bit_OSXSAVE)) {
        return 0;
    }
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if (EL_SAVED_REGISTERS & ~a) {
        return 0;
    }
    EL_CPUID(7, 0, highest, b, c, d);
    if ((EL_CPUID_7_EBX & ~b) || (EL_CPUID_7_ECX & ~c)) {
        return 0;
    }
    EL_CPUID(7, 1, a, b, c, d);
    return !(EL_CPUID_7_1_EAX & ~(highest ? a : 0u));
}

#endif
