/* SPDX-License-Identifier: MIT */
/* An APS6404 or its like on the RP2350's second chip select, PSRAM_PIN. It appears at 0x11000000,
 * through the flash's bus and cache. */
#include "cortex_m.h"
#include "startup.h"

#define QMI(offset) REGISTER(0x400D0000u + (offset))
#define DIRECT_CONTROL QMI(0x00u)
#define DIRECT_TX QMI(0x04u)
#define DIRECT_RX QMI(0x08u)
#define M1_TIMING QMI(0x20u)
#define M1_READ_FORMAT QMI(0x24u)
#define M1_READ_COMMAND QMI(0x28u)
#define M1_WRITE_FORMAT QMI(0x2Cu)
#define M1_WRITE_COMMAND QMI(0x30u)
#define XIP_CONTROL REGISTER(0x400C8000u)
#define PIN_CONTROL REGISTER(0x40028004u + 8u * PSRAM_PIN)
#define PIN_PAD REGISTER(0x40038004u + 4u * PSRAM_PIN)

#define DIRECT_AT_A_TENTH (10u << 22 | 1u)
#define DIRECT_BUSY (1u << 1)
#define DIRECT_SELECT (1u << 3)
#define DIRECT_RX_EMPTY (1u << 16)
#define TX_ON_FOUR_LINES (1u << 19 | 2u << 16)
#define ALL_ON_FOUR_LINES 0x12AAu /* with a command of eight bits */
#define SIX_IDLE_CLOCKS (6u << 16)
#define XIP_M1_WRITABLE (1u << 11)
#define FUNCTION_CHIP_SELECT 9u
#define PAD_PULLED_UP 0x5Au

enum { LEAVE_QUAD = 0xF5, READ_ID = 0x9F, ENTER_QUAD = 0x35, QUAD_READ = 0xEB, QUAD_WRITE = 0x38 };
#define KNOWN_GOOD_DIE 0x5Du /* the sixth byte of READ_ID's exchange */

/* Sends the command and then zeros, and returns the last byte that came back. */
__attribute__((always_inline)) static inline uint32_t exchange(uint32_t command, uint32_t count)
{
    uint32_t received = 0;
    DIRECT_CONTROL = DIRECT_AT_A_TENTH | DIRECT_SELECT;
    for (; count; count--, command = 0) {
        DIRECT_TX = command;
        while (DIRECT_CONTROL & DIRECT_RX_EMPTY) {
        }
        received = DIRECT_RX;
    }
    while (DIRECT_CONTROL & DIRECT_BUSY) {
    }
    DIRECT_CONTROL = DIRECT_AT_A_TENTH;
    for (uint32_t pause = 0; pause < 8u; pause++) { /* the chip's 50 ns between commands */
        __asm__ volatile("nop");
    }
    return received & 0xFFu;
}

/* Flash cannot be read meanwhile. A restart may find the chip in quad mode already. */
IN_SECTION(".ramfunc.psram") __attribute__((noinline)) static int enter_quad_mode(void)
{
    DIRECT_CONTROL = DIRECT_AT_A_TENTH;
    while (DIRECT_CONTROL & DIRECT_BUSY) {
    }
    (void)exchange(TX_ON_FOUR_LINES | LEAVE_QUAD, 1);
    const int found = exchange(READ_ID, 6) == KNOWN_GOOD_DIE;
    (void)exchange(ENTER_QUAD, 1);
    DIRECT_CONTROL = 0u;
    __asm__ volatile("dsb\n isb" ::: "memory");
    return found;
}

int psram_start(uint32_t core_hz);
int psram_start(uint32_t core_hz)
{
    /* It refreshes only while it is not selected, which must be every 8 us. The limit is in units
     * of 64 cycles, and a transfer that is under way still ends. */
    const uint32_t units = core_hz / 125000u / 64u, longest = units > 3u ? units - 2u : 1u;
    const uint32_t pause = core_hz / 20000000u + 1u;
    PIN_CONTROL = FUNCTION_CHIP_SELECT;
    PIN_PAD = PAD_PULLED_UP;
    const int found = enter_quad_mode();
    /* Bursts end at its pages of 1 KiB. Its clock is half the core's, with data a cycle late. */
    M1_TIMING =
        (uint32_t)(units > 3u) << 30 | 2u << 28 | longest << 17 | pause << 12 | 2u << 8 | 2u;
    M1_READ_FORMAT = ALL_ON_FOUR_LINES | SIX_IDLE_CLOCKS;
    M1_READ_COMMAND = QUAD_READ;
    M1_WRITE_FORMAT = ALL_ON_FOUR_LINES;
    M1_WRITE_COMMAND = QUAD_WRITE;
    XIP_CONTROL |= XIP_M1_WRITABLE;
    return found;
}
