/* SPDX-License-Identifier: MIT */
/* The int8 matrix kernel of el_matrix.h, with SMLAD.
 *
 * A tile has four rows, with a word of each in turn. A value times its multiplier fits 16 bits, so
 * that is what is prepared, in the order 0 2 1 3 that SXTB16 gives.
 */
#ifndef EL_INT8_H
#define EL_INT8_H

#include "el_dsp.h"
#include "el_panels.h"

static void el_prepare_int8(const int8_t *values, const int32_t *multipliers, uint32_t groups,
    void *prepared)
{
    int16_t *out = (int16_t *)prepared;
    for (uint32_t i = 0; i < groups * EL_GROUP; i += 4u, values += 4, out += 4) {
        const int32_t multiplier = multipliers[i / EL_GROUP];
        out[0] = (int16_t)(values[0] * multiplier);
        out[1] = (int16_t)(values[2] * multiplier);
        out[2] = (int16_t)(values[1] * multiplier);
        out[3] = (int16_t)(values[3] * multiplier);
    }
}

#define EL_INT8_DOT(sum, w)                                                                        \
    "sxtb16 r8, " w "\n sxtb16 " w ", " w ", ror #8\n"                                             \
    "smlad " sum ", r8, r6, " sum "\n smlad " sum ", " w ", r7, " sum "\n"

/* The stack has x, out and out_end. */
EL_ROUTINE(void, el_int8_tiles, (const void *tiles, const void *x, int32_t *out, const void *x_end,
               const int32_t *out_end),
    "   push {r4-r11, lr}\n"
    "   mov r9, r3\n ldr r3, [sp, #36]\n"
    "   push {r1-r3}\n"
    "1: mov r10, #0\n mov r11, #0\n mov r12, #0\n mov lr, #0\n"
    "2: .rept 8\n"
    "   ldm r0!, {r2-r5}\n"
    "   ldm r1!, {r6, r7}\n"
    EL_INT8_DOT("r10", "r2") EL_INT8_DOT("r11", "r3")
    EL_INT8_DOT("r12", "r4") EL_INT8_DOT("lr", "r5")
    "   .endr\n"
    "   cmp r1, r9\n"
    "   bne 2b\n"
    "   ldm r0!, {r6, r7}\n" /* the rows' scales */
    "   smulwb r4, r10, r6\n smulwt r5, r11, r6\n smulwb r6, r12, r7\n smulwt r7, lr, r7\n"
    "   ldm sp, {r1-r3}\n"
    "   stm r2!, {r4-r7}\n"
    "   str r2, [sp, #4]\n"
    "   cmp r2, r3\n"
    "   bne 1b\n"
    "   pop {r1-r11, pc}\n")

EL_HOT static void el_multiply_int8(const el_matmul *p)
{
    static const el_tiling tiling = {el_int8_tiles, 4, 4 * 32, 64};
    el_multiply_tiles(p, &tiling);
}

static const el_matrix_kernel el_int8 = {el_prepare_int8, el_multiply_int8, 4, 64};

#endif
