/* SPDX-License-Identifier: MIT */
/* Pieces of assembly for Helium, the vector extension of the Cortex-M55 and M85. */
#ifndef EL_HELIUM_H
#define EL_HELIUM_H

#include "el_routine.h"

#ifndef __ARM_FEATURE_MVE
#error "These kernels need Helium: pass -mfloat-abi=hard or softfp, or export for your board."
#endif

/* Runs `body` on each vector of `count` items of `bits` bits, with the lanes past the end turned
 * off. It takes lr and the label 1. */
#define EL_VECTORS(bits, count, body)                                                              \
    "   dlstp." #bits " lr, " count "\n"                                                           \
    "1:\n" body                                                                                    \
    "   letp lr, 1b\n"

/* Four of the even registers, which are all that VMLADAV writes, as a vector. */
#define EL_GATHER(q, a, b, c, d)                                                                   \
    "vmov " q "[2], " q "[0], " a ", " c "\n vmov " q "[3], " q "[1], " b ", " d "\n"

#endif
