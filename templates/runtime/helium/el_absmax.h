/* SPDX-License-Identifier: MIT */
/* How large a run of mantissas is; portable/el_absmax.h has the definitions. */
#ifndef EL_ABSMAX_H
#define EL_ABSMAX_H

#include "el_helium.h"
#include "el_math.h"

/* Takes the largest value to r2, and the smallest to r3. */
#define EL_EXTREMES "vldrw.u32 q0, [r0], #16\n vmaxv.s32 r2, q0\n vminv.s32 r3, q0\n"
#define EL_RETURN_PEAK "mvns r3, r3\n cmp r2, r3\n csel r0, r2, r3, ge\n" EL_RETURN_TO_R12
#define EL_ABSOLUTE "vldrw.u32 q0, [r3], #16\n vmaxav.s32 r2, q0\n"

EL_ROUTINE(int32_t, el_absmax, (const int32_t *x, uint32_t count),
    "   mov r12, lr\n movs r2, #0\n movs r3, #0\n"
    "   cmp r1, #32\n"
    "   bne 3f\n"
    "   .rept 8\n" EL_EXTREMES ".endr\n" EL_RETURN_PEAK
    "3:" EL_VECTORS(32, "r1", EL_EXTREMES) EL_RETURN_PEAK)

/* The largest absolute value settles it, unless that is a power of two, whose sign matters. */
EL_ROUTINE(int32_t, el_magnitude, (const int32_t *x, uint32_t count),
    "   mov r12, lr\n movs r2, #0\n mov r3, r0\n"
    "   lsr lr, r1, #5\n wls lr, lr, 5f\n"
    "4: .rept 8\n" EL_ABSOLUTE ".endr\n le lr, 4b\n"
    "5: and lr, r1, #31\n wlstp.32 lr, lr, 7f\n"
    "6:" EL_ABSOLUTE "letp lr, 6b\n"
    "7: subs r3, r2, #1\n tst r3, r2\n beq 3f\n"
    "2: clz r0, r2\n rsb r0, r0, #32\n"
    EL_RETURN_TO_R12
    "3: movs r2, #0\n movs r3, #0\n" EL_VECTORS(32, "r1", EL_EXTREMES)
    "   eor r3, r3, r3, asr #31\n orrs r2, r3\n"
    "   b 2b\n")

#endif
