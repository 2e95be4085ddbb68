/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for keys, with a lane of the query in registers. */
#ifndef EL_KEYS_H
#define EL_KEYS_H

#include "el_lanes.h"
#include "el_narrow.h"

#define EL_KEY_LANE_SLOTS 1u

/* r4-r11: the query, r1: an entry, r12 and lr: the dots of two slots */
#define EL_KEYS_LOOP(load, before, first)                                                          \
    "   push {r4-r11, lr}\n"                                                                       \
    "   .irp q, r4,r5,r6,r7,r8,r9,r10,r11\n ldrsh \\q, [r1], #2\n .endr\n"                         \
    "1:" before                                                                                    \
    "   .irp dot, r12,lr\n" load first                                                             \
    "   .irp q, r5,r6,r7,r8,r9,r10,r11\n" load "mla \\dot, r1, \\q, \\dot\n .endr\n"               \
    "   .endr\n"                                                                                   \
    "   stm r2!, {r12, lr}\n"                                                                      \
    "   cmp r2, r3\n"                                                                              \
    "   bne 1b\n"                                                                                  \
    "   pop {r4-r11, pc}\n"
#define EL_DOT_KEYS(load) EL_KEYS_LOOP(load, "", "mul \\dot, r1, r4\n")
#define EL_ADD_KEYS(load) EL_KEYS_LOOP(load, "ldm r2, {r12, lr}\n", "mla \\dot, r1, r4, \\dot\n")

EL_KEYS_ROUTINE(el_dot_keys_int8, EL_DOT_KEYS("ldrsb r1, [r0], #1\n"))
EL_KEYS_ROUTINE(el_add_keys_int8, EL_ADD_KEYS("ldrsb r1, [r0], #1\n"))
EL_KEYS_ROUTINE(el_dot_keys_int16, EL_DOT_KEYS("ldrsh r1, [r0], #2\n"))
EL_KEYS_ROUTINE(el_add_keys_int16, EL_ADD_KEYS("ldrsh r1, [r0], #2\n"))

EL_SCALE_ROUTINE(el_scale_dots_int8,
    "   push {r4-r7, lr}\n"
    "1: ldm r2, {r4-r7}\n"
    "   .irp dot, r4,r5,r6,r7\n"
    "   ldrh r12, [r0], #2\n uxtb lr, r12\n mul \\dot, lr\n"
    "   sub r12, r1, r12, lsr #8\n usat r12, #5, r12\n asr \\dot, r12\n"
    "   .endr\n"
    "   stm r2!, {r4-r7}\n"
    "   cmp r2, r3\n"
    "   bne 1b\n"
    "   pop {r4-r7, pc}\n")
#define el_scale_dots_int16 el_scale_dots_int8

#endif
