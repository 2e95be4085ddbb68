/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for keys, with half a lane of the query in registers at a time.
 *
 * int8 entries are stored plus 128, because only an unsigned byte is loaded at a fixed offset.
 */
#ifndef EL_KEYS_H
#define EL_KEYS_H

#include "el_lanes.h"
#include "el_narrow.h"

#define EL_KEY_LANE_SLOTS 1u

/* Adds four dimensions of a slot, at an offset from r0, to r3. r4-r7 are the query. */
#define EL_KEY_BYTES(at)                                                                           \
    ".irp q, 4,5,6,7\n ldrb r1, [r0, #" at " + \\q - 4]\n muls r1, r\\q\n adds r3, r1\n .endr\n"
#define EL_KEY_HALVES(at)                                                                          \
    ".irp q, 4,5,6,7\n"                                                                            \
    "ldrh r1, [r0, #2 * (" at " + \\q - 4)]\n sxth r1, r1\n muls r1, r\\q\n adds r3, r1\n"         \
    ".endr\n"

/* One pass over the slots, from the arguments on the stack. `start` sets r3. */
#define EL_HALF_LANE(half, start, four_dims, slots, step)                                          \
    "   ldr r0, [sp]\n ldr r1, [sp, #4]\n ldr r2, [sp, #8]\n"                                      \
    "   ldr r5, [r1, #2 * " half "]\n ldr r7, [r1, #2 * " half " + 4]\n"                           \
    "   sxth r4, r5\n asrs r5, #16\n sxth r6, r7\n asrs r7, #16\n"                                 \
    "1: .irp slot, " slots "\n" start four_dims("8 * \\slot + " half) "stm r2!, {r3}\n .endr\n"    \
    "   adds r0, #" step "\n"                                                                      \
    "   cmp r2, r12\n"                                                                             \
    "   bne 1b\n"

#define EL_KEYS_LOOP(start, four_dims, slots, step)                                                \
    "   push {r0-r2, r4-r7, lr}\n"                                                                 \
    "   mov r12, r3\n subs r1, #4\n ldr r1, [r1]\n mov lr, r1\n"                                   \
    EL_HALF_LANE("0", start, four_dims, slots, step)                                               \
    EL_HALF_LANE("4", "ldr r3, [r2]\n", four_dims, slots, step)                                    \
    "   pop {r0-r2, r4-r7, pc}\n"

EL_KEYS_ROUTINE(el_dot_keys_int8, EL_KEYS_LOOP("mov r3, lr\n", EL_KEY_BYTES, "0,1,2,3", "32"))
EL_KEYS_ROUTINE(el_add_keys_int8, EL_KEYS_LOOP("ldr r3, [r2]\n", EL_KEY_BYTES, "0,1,2,3", "32"))
EL_KEYS_ROUTINE(el_dot_keys_int16, EL_KEYS_LOOP("movs r3, #0\n", EL_KEY_HALVES, "0,1,2,3", "64"))
EL_KEYS_ROUTINE(el_add_keys_int16, EL_KEYS_LOOP("ldr r3, [r2]\n", EL_KEY_HALVES, "0,1,2,3", "64"))

/* A negative amount means no shift. That is rare, so it branches. */
EL_SCALE_ROUTINE(el_scale_dots_int8,
    "   push {r4-r7, lr}\n"
    "   mov r12, r3\n"
    "1: ldm r2!, {r4-r7}\n"
    "   .irp i, 4,5,6,7\n"
    "   ldrb r3, [r0, #2 * \\i - 8]\n muls r\\i, r3\n"
    "   ldrb r3, [r0, #2 * \\i - 7]\n subs r3, r1, r3\n bmi 2f\n asrs r\\i, r3\n"
    "2:\n .endr\n"
    "   subs r2, #16\n stm r2!, {r4-r7}\n"
    "   adds r0, #8\n"
    "   cmp r2, r12\n"
    "   bne 1b\n"
    "   pop {r4-r7, pc}\n")
#define el_scale_dots_int16 el_scale_dots_int8

#endif
