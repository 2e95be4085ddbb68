/* SPDX-License-Identifier: MIT */
/* Vectors of 64-bit Arm's NEON, for el_vector.h. */
#ifndef EL_LANES_H
#define EL_LANES_H

#if !defined(__aarch64__)
#error "These kernels need 64-bit Arm. For another processor, export the model again."
#elif !defined(__ARM_NEON)
#error "These kernels need NEON. Build without -mgeneral-regs-only, or export with --portable."
#endif

#include <arm_neon.h>

#include "el_inline.h"
#include "el_step.h"

#define EL_WITH_VECTORS /* every function has them */
#define EL_LANES 4u

typedef int32x4_t el_ints;
typedef uint32x4_t el_words;

#define el_vmax vmaxq_s32
#define el_vmin vminq_s32
#define el_vlargest vmaxvq_s32
#define el_vtotal vaddvq_s32
#define el_vswap_pairs vrev64q_s32
#define el_vmul_short vmulq_s32

EL_INLINE el_ints el_vlane_numbers(void)
{
    const el_ints numbers = {0, 1, 2, 3};
    return numbers;
}

/* `count` is 1, 2 or 3. */
EL_INLINE el_ints el_vload_few(const int32_t *x, uint32_t count)
{
    const el_ints v = {x[0], count > 1u ? x[1] : 0, count > 2u ? x[2] : 0, 0};
    return v;
}

/* A lane that is not wanted is overwritten by the next. */
EL_INLINE void el_vstore_few(int32_t *out, uint32_t count, el_ints v)
{
    out[count - 1u] = v[2];
    out[count / 2u] = v[1];
    out[0] = v[0];
}

EL_INLINE el_ints el_vload_shorts(const int16_t *x)
{
    return vmovl_s16(vld1_s16(x));
}

EL_INLINE int16x8_t el_vload_bytes(const int8_t *x)
{
    return vmovl_s8(vld1_s8(x));
}

EL_INLINE void el_vstore_shorts(int16_t *out, el_ints v)
{
    vst1_s16(out, vmovn_s32(v));
}

EL_INLINE void el_vstore_group(int8_t *out, const el_ints *v)
{
    EL_UNROLL
    for (uint32_t half = 0; half < 2u; half++, v += 4) {
        const int16x8_t low = vuzp1q_s16((int16x8_t)v[0], (int16x8_t)v[1]);
        const int16x8_t high = vuzp1q_s16((int16x8_t)v[2], (int16x8_t)v[3]);
        vst1q_s8(out + 16u * half, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
    }
}

/* Of values that are not negative, by amounts that may be past 31. */
EL_INLINE el_ints el_vshift_down(el_ints v, el_ints amounts)
{
    return vshlq_s32(v, -vminq_s32(amounts, vdupq_n_s32(31)));
}

/* el_mul_q16. SQDMULH gives (2 * a * b) >> 32, and cannot saturate here. */
EL_INLINE el_ints el_vmul_q16(el_ints wide, el_ints narrow)
{
    return vqdmulhq_s32(wide, vshlq_n_s32(narrow, 15));
}

#endif
