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

/* The operating system must also save the wide registers. */
static inline int el_processor_is_able(void)
{
    uint32_t highest, a, b, c, d;
    __cpuid(0, highest, b, c, d);
    __cpuid(1, a, b, c, d);
    if (highest < 7u || !(c & bit_OSXSAVE)) {
        return 0;
    }
    __cpuid_count(7, 0, a, b, c, d);
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return !(EL_CPUID_FEATURES & ~b) && !(EL_SAVED_REGISTERS & ~a);
}

#endif
