/* SPDX-License-Identifier: MIT */
/* The kernels' instructions, as compilers and as CPUID name them. */
#ifndef EL_TARGET_H
#define EL_TARGET_H

#define EL_TARGET "avx2"
#define EL_CPUID_7_EBX bit_AVX2
#define EL_CPUID_7_ECX 0u
#define EL_CPUID_7_1_EAX 0u
#define EL_SAVED_REGISTERS 0x06u /* in XCR0 */

#endif
