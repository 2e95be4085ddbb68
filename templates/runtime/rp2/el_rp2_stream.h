/* SPDX-License-Identifier: MIT */
/* Moves flash to RAM behind the cores' backs. The stream reads past the cache and yields to it. */
#ifndef EL_RP2_STREAM_H
#define EL_RP2_STREAM_H

#include "el_fast.h"
#include "el_rp2.h"

#if EL_STREAMS
/* The Pico SDK hands channels out from 0 up. Claim this one there, or define another. */
#ifndef EL_DMA_CHANNEL
#define EL_DMA_CHANNEL 11u
#endif

#define EL_DMA(offset) EL_REGISTER(0x50000000u + 0x40u * (EL_DMA_CHANNEL) + (offset))
#define EL_DMA_CONTROL EL_DMA(0xCu)
#define EL_RESET_OF_DMA (1u << 2)
#define EL_STREAM_STATUS EL_REGISTER(EL_XIP + 0x08u)
#define EL_STREAM_ADDRESS EL_REGISTER(EL_XIP + 0x14u)
#define EL_STREAM_COUNT EL_REGISTER(EL_XIP + 0x18u)
#define EL_STREAM_FIFO EL_REGISTER(EL_XIP + 0x1Cu)
#define EL_STREAM_IS_EMPTY (1u << 1)

/* The caller may keep the weights anywhere, and the stream reads only the flash. */
static inline int el_can_stream(const void *from)
{
    return (uintptr_t)from >> 24 == 0x10u;
}

static inline void el_await_stream(void)
{
    while (EL_DMA_CONTROL & EL_DMA_BUSY) {
    }
    EL_BARRIER();
}

static inline void el_start_stream(const void *from, void *to, uint32_t words)
{
    el_await_stream();
    EL_STREAM_ADDRESS = (uint32_t)(uintptr_t)from;
    EL_STREAM_COUNT = words;
    EL_DMA(0x0u) = EL_XIP_STREAM_PORT;
    EL_DMA(0x4u) = (uint32_t)(uintptr_t)to;
    EL_DMA(0x8u) = words;
    EL_DMA_CONTROL = EL_DMA_FROM_STREAM(EL_DMA_CHANNEL);
}

static void el_open_stream(void)
{
    EL_REGISTER(EL_RESETS + EL_CLEAR_BITS) = EL_RESET_OF_DMA;
    (void)el_await(&EL_REGISTER(EL_RESETS + 8u), EL_RESET_OF_DMA, EL_RESET_OF_DMA);
    (void)el_await(&EL_DMA_CONTROL, EL_DMA_BUSY, 0); /* a debugger's reset does not stop it */
    EL_STREAM_COUNT = 0;
    for (uint32_t stale = 0; stale < 8u && !(EL_STREAM_STATUS & EL_STREAM_IS_EMPTY); stale++) {
        (void)EL_STREAM_FIFO;
    }
}
#endif

#endif
