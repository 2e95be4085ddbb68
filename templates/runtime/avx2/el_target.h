/* SPDX-License-Identifier: MIT */
/* The kernels' instructions, as compilers and as CPUID name them. */
#ifndef EL_TARGET_H
#define EL_TARGET_H

#define EL_TARGET "avx2"
#define EL_CPUID_FEATURES bit_AVX2
#define EL_SAVED_REGISTERS 0x06u /* in XCR0 */

#endif
