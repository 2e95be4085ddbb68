/* SPDX-License-Identifier: MIT */
/* The routines of el_lanes.h for keys, with SMLAD.
 *
 * A halfword of int8 keys has one dimension of two slots, and the low byte is stored plus 128. So
 * the halfword is even + 128 + 256 odd as it stands, and only the odd slot needs unpacking. Until
 * they are scaled, the even slot's dot has 256 times the odd one's in it, modulo 2^32.
 */
#ifndef EL_KEYS_H
#define EL_KEYS_H

#include "el_dsp.h"
#include "el_lanes.h"
#include "el_narrow.h"

#define EL_KEY_LANE_SLOTS 2u

/* r8-r11: the query, r4-r7: the keys of two int8 slots or of one int16 slot, r12 and lr: dots */
#define EL_KEYS_LOOP(pair)                                                                         \
    "   push {r4-r11, lr}\n"                                                                       \
    "   ldm r1, {r8-r11}\n"                                                                        \
    "   ldr r1, [r1, #-4]\n"                                                                       \
    "1: .rept 2\n" pair "stm r2!, {r12, lr}\n .endr\n"                                             \
    "   cmp r2, r3\n"                                                                              \
    "   bne 1b\n"                                                                                  \
    "   pop {r4-r11, pc}\n"

#define EL_KEY_WORD(k, q)                                                                          \
    "smlad r12, " k ", " q ", r12\n sxtb16 " k ", " k ", ror #8\n smlad lr, " k ", " q ", lr\n"
#define EL_LATER_KEY_WORDS EL_KEY_WORD("r5", "r9") EL_KEY_WORD("r6", "r10") EL_KEY_WORD("r7", "r11")

EL_KEYS_ROUTINE(el_dot_keys_int8, EL_KEYS_LOOP(
    "ldm r0!, {r4-r7}\n"
    "smlad r12, r4, r8, r1\n sxtb16 r4, r4, ror #8\n smuad lr, r4, r8\n" EL_LATER_KEY_WORDS))
EL_KEYS_ROUTINE(el_add_keys_int8, EL_KEYS_LOOP(
    "ldm r0!, {r4-r7}\n ldm r2, {r12, lr}\n" EL_KEY_WORD("r4", "r8") EL_LATER_KEY_WORDS))

#define EL_WIDE_KEYS(start)                                                                        \
    ".irp dot, r12,lr\n"                                                                           \
    "ldm r0!, {r4-r7}\n" start "\n"                                                                \
    "smlad \\dot, r5, r9, \\dot\n smlad \\dot, r6, r10, \\dot\n smlad \\dot, r7, r11, \\dot\n"     \
    ".endr\n"

EL_KEYS_ROUTINE(el_dot_keys_int16, EL_KEYS_LOOP(EL_WIDE_KEYS("smuad \\dot, r4, r8")))
EL_KEYS_ROUTINE(el_add_keys_int16, EL_KEYS_LOOP(
    "ldm r2, {r12, lr}\n" EL_WIDE_KEYS("smlad \\dot, r4, r8, \\dot")))

/* One saturating subtraction gives both amounts. A shift reads only the low byte of its amount. */
#define EL_SCALE_PAIR(even, odd, scales)                                                           \
    "uxtb r12, " scales "\n mul " even ", r12\n"                                                   \
    "uxtb r12, " scales ", ror #16\n mul " odd ", r12\n"                                           \
    "uqsub8 " scales ", r1, " scales "\n"                                                          \
    "lsr r12, " scales ", #8\n asr " even ", r12\n"                                                \
    "lsr r12, " scales ", #24\n asr " odd ", r12\n"

#define EL_SCALE_LOOP(separate)                                                                    \
    "   push {r4-r8, lr}\n"                                                                        \
    "   lsls r1, #8\n orr r1, r1, r1, lsl #16\n"                                                   \
    "1: ldm r2, {r4-r7}\n"                                                                         \
    "   ldm r0!, {r8, lr}\n" separate                                                              \
    EL_SCALE_PAIR("r4", "r5", "r8") EL_SCALE_PAIR("r6", "r7", "lr")                                \
    "   stm r2!, {r4-r7}\n"                                                                        \
    "   cmp r2, r3\n"                                                                              \
    "   bne 1b\n"                                                                                  \
    "   pop {r4-r8, pc}\n"

EL_SCALE_ROUTINE(el_scale_dots_int8,
    EL_SCALE_LOOP("sub r4, r4, r5, lsl #8\n sub r6, r6, r7, lsl #8\n"))
EL_SCALE_ROUTINE(el_scale_dots_int16, EL_SCALE_LOOP(""))

#endif
