/* SPDX-License-Identifier: MIT */
/* Pieces of assembly that take fewer instructions with the DSP extension than without. */
#ifndef EL_THUMB2_H
#define EL_THUMB2_H

#include "el_routine.h"

#if __ARM_ARCH_ISA_THUMB < 2
#error "These kernels need Thumb-2: a Cortex-M3 or later. Export again for your board."
#endif

#ifdef __ARM_FEATURE_DSP
/* out = el_mul_q16(wide, narrow). `narrow` is lost, and is not `out`. */
#define EL_MUL_Q16(out, wide, narrow) "smulwb " out ", " wide ", " narrow "\n"
#else
#define EL_MUL_Q16(out, wide, narrow)                                                              \
    "lsl " narrow ", " narrow ", #16\n"                                                            \
    "smull " narrow ", " out ", " wide ", " narrow "\n"
#endif

#endif
