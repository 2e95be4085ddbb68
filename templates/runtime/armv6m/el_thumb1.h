/* SPDX-License-Identifier: MIT */
/* Pieces of assembly for the Cortex-M0+. Its instructions run on every later core too. */
#ifndef EL_THUMB1_H
#define EL_THUMB1_H

#include "el_routine.h"

/* wide = el_mul_q16(wide, narrow) */
#define EL_MUL_Q16(wide, narrow, spare)                                                            \
    "uxth " spare ", " wide "\n muls " spare ", " narrow "\n asrs " spare ", #16\n"                \
    "asrs " wide ", #16\n muls " wide ", " narrow "\n adds " wide ", " spare "\n"

/* Saves every register, in 36 bytes, and returns. The first keeps r0 to r3. */
#define EL_SAVE_ALL                                                                                \
    "push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n"
#define EL_RESTORE_ALL                                                                             \
    "pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n"

#endif
