/* SPDX-License-Identifier: MIT */
/* The registers of an RP2040 or RP2350 that the library uses under EDGELLM_FAST. */
#ifndef EL_RP2_H
#define EL_RP2_H

#include <stdint.h>

#define EL_REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define EL_SET_BITS 0x2000u /* added to an address, these make a write atomic */
#define EL_CLEAR_BITS 0x3000u

#if defined(__ARM_ARCH) && __ARM_ARCH == 6
#define EL_RESETS 0x4000C000u
#define EL_POWER_OFF 0x40010004u
#define EL_POWER_OF_CORE_1 (1u << 16)
#define EL_XIP 0x14000000u
#define EL_XIP_STREAM_PORT 0x50400000u
#define EL_DMA_BUSY (1u << 24)
#define EL_DMA_FROM_STREAM(own) (1u << 21 | 37u << 15 | (own) << 11 | 1u << 5 | 2u << 2 | 1u)
#else
#define EL_RESETS 0x40020000u
#define EL_POWER_OFF 0x40018004u
#define EL_POWER_OF_CORE_1 (1u << 24)
#define EL_XIP 0x400C8000u
#define EL_XIP_STREAM_PORT 0x50500000u
#define EL_DMA_BUSY (1u << 26)
#define EL_DMA_FROM_STREAM(own) (1u << 23 | 49u << 17 | (own) << 13 | 1u << 6 | 2u << 2 | 1u)
#endif
/* That is: no interrupt, paced by the stream, chained to nothing, to rising addresses, in words. */

#define EL_BARRIER() __asm__ volatile("dmb" ::: "memory")

/* Whether (reg & mask) became `value`. It gives up after some milliseconds. */
static inline int el_await(const volatile uint32_t *reg, uint32_t mask, uint32_t value)
{
    for (uint32_t reads = 0; reads < 100000u; reads++) {
        if ((*reg & mask) == value) {
            return 1;
        }
    }
    return 0;
}

#endif
