/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for values, with a lane of sums in registers. */
#ifndef EL_VALUES_H
#define EL_VALUES_H

#include "el_lanes.h"
#include "el_thumb2.h"

/* r4-r11: the sums, r12: a weight, lr: an entry */
#define EL_VALUES_LOOP(load)                                                                       \
    "   push {r4-r11, lr}\n"                                                                       \
    "   ldrh r12, [r1], #2\n"                                                                      \
    "   .irp sum, r4,r5,r6,r7,r8,r9,r10,r11\n" load "mul \\sum, lr, r12\n .endr\n"                 \
    "   b 2f\n"                                                                                    \
    "1:" EL_ADD_SLOT(load)                                                                         \
    "2: .rept 3\n" EL_ADD_SLOT(load) ".endr\n"                                                     \
    "   cmp r1, r3\n"                                                                              \
    "   bne 1b\n"                                                                                  \
    "   stm r2, {r4-r11}\n"                                                                        \
    "   pop {r4-r11, pc}\n"
#define EL_ADD_SLOT(load)                                                                          \
    "ldrh r12, [r1], #2\n"                                                                         \
    ".irp sum, r4,r5,r6,r7,r8,r9,r10,r11\n" load "mla \\sum, lr, r12, \\sum\n .endr\n"

EL_VALUES_ROUTINE(el_sum_values_int8, EL_VALUES_LOOP("ldrsb lr, [r0], #1\n"))
EL_VALUES_ROUTINE(el_sum_values_int16, EL_VALUES_LOOP("ldrsh lr, [r0], #2\n"))

#endif
