/* SPDX-License-Identifier: MIT */
#ifndef EL_SHIFTED_OPERAND_H
#define EL_SHIFTED_OPERAND_H

#include "el_math.h"

/* Mantissas, and the two shifts in 0..31 that align them. */
typedef struct {
    const int32_t *x;
    int32_t up, down;
} el_shifted_operand;

#endif
