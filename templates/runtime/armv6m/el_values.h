/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for values, with a lane of sums in registers. */
#ifndef EL_VALUES_H
#define EL_VALUES_H

#include "el_lanes.h"
#include "el_thumb1.h"

/* r4-r11: the sums, r2: a weight, r3: an entry, r12: the sum of the weights. `load` takes the index
 * of an entry, and `offset` turns r2 from that sum to what the entries' offset added. */
#define EL_VALUES_LOOP(load, step, offset)                                                         \
    EL_SAVE_ALL                                                                                    \
    "   push {r2}\n"                                                                               \
    "   mov lr, r3\n"                                                                              \
    "   movs r4, #0\n .irp sum, r5,r6,r7,r8,r9,r10,r11,r12\n mov \\sum, r4\n .endr\n"              \
    "1: .irp slot, 0,1,2,3\n"                                                                      \
    "   ldrh r2, [r1, #2 * \\slot]\n add r12, r2\n"                                                \
    "   .irp i, 4,5,6,7,8,9,10,11\n" load("8 * \\slot + \\i - 4") "muls r3, r2\n add r\\i, r3\n"   \
    ".endr\n"                                                                                      \
    "   .endr\n"                                                                                   \
    "   adds r0, #" step "\n adds r1, #8\n"                                                        \
    "   cmp r1, lr\n"                                                                              \
    "   beq 2f\n"                                                                                  \
    "   b 1b\n"                                                                                    \
    "2: pop {r0}\n" offset                                                                         \
    "   .irp sum, r4,r5,r6,r7\n add \\sum, r2\n .endr\n stm r0!, {r4-r7}\n"                        \
    "   mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n"                                     \
    "   .irp sum, r4,r5,r6,r7\n add \\sum, r2\n .endr\n stm r0!, {r4-r7}\n"                        \
    EL_RESTORE_ALL

#define EL_VALUE_BYTE(index) "ldrb r3, [r0, #" index "]\n"
#define EL_VALUE_HALF(index) "ldrh r3, [r0, #2 * (" index ")]\n sxth r3, r3\n"

EL_VALUES_ROUTINE(el_sum_values_int8,
    EL_VALUES_LOOP(EL_VALUE_BYTE, "32", "mov r2, r12\n lsls r2, #7\n negs r2, r2\n"))
EL_VALUES_ROUTINE(el_sum_values_int16, EL_VALUES_LOOP(EL_VALUE_HALF, "64", "movs r2, #0\n"))

#endif
