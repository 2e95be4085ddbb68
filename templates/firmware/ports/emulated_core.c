/* SPDX-License-Identifier: MIT */
/* Counts instructions and sleeps, on QEMU and on unicorn. One image serves both. */
#include "emulated_core.h"

#include "port.h"
#include "startup.h"

/* edgellm gives unicorn an exact counter here. On QEMU the whole page reads as zero. */
#define COUNTER_PRESENT REGISTER(0xE0043000u)
#define COUNTER (*(volatile uint64_t *)0xE0043008u)

#define SYSTICK_CONTROL REGISTER(0xE000E010u)
#define SYSTICK_RELOAD REGISTER(0xE000E014u)
#define SYSTICK_VALUE REGISTER(0xE000E018u)
#define SYSTICK_RUNNING 7u /* enabled, interrupting, on the core's clock */
#define SYSTICK_PAUSED 6u
#define SYSTICK_MASK 0xFFFFFFu

#define NVIC_ENABLE REGISTER(0xE000E100u + 4u * (UART_RX_IRQ / 32u))
#define NVIC_DISABLE REGISTER(0xE000E180u + 4u * (UART_RX_IRQ / 32u))
#define NVIC_UNPEND REGISTER(0xE000E280u + 4u * (UART_RX_IRQ / 32u))
#define UART_RX_BIT (1u << (UART_RX_IRQ % 32u))

/* QEMU runs with `-icount shift=7`, so each instruction takes 2^7 ns of its time. */
#define QEMU_INSTRUCTIONS_PER_S (1000000000u >> 7)
/* With 24 fractional bits, which is exact for the clocks of QEMU's machines. */
#define INSTRUCTIONS_PER_WRAP (((uint64_t)QEMU_INSTRUCTIONS_PER_S << 24) / BOARD_CLOCK_HZ)
#define HANDLER_INSTRUCTIONS 5u

__attribute__((used)) static volatile uint32_t systick_wraps;
static uint64_t before_restart;

/* In assembly, so that its length is known and can be left out of the count. */
__attribute__((naked)) void systick_handler(void)
{
    __asm__ volatile(".syntax unified\n"
                     "ldr r0, =systick_wraps\n"
                     "ldr r1, [r0]\n"
                     "adds r1, #1\n"
                     "str r1, [r0]\n"
                     "bx lr\n"
                     ".ltorg");
}

/* From zero, because a timer that resumed between two instructions would round differently. */
static void restart_systick(void)
{
    systick_wraps = 0u;
    SYSTICK_VALUE = 0u;
    SYSTICK_CONTROL = SYSTICK_RUNNING;
}

void emulated_core_init(void)
{
    SYSTICK_RELOAD = SYSTICK_MASK;
    restart_systick();
}

void emulated_core_wait(const volatile uint32_t *ready, uint32_t mask)
{
    /* With a timer running, QEMU would skip to its next tick rather than sleep. The interrupt
     * only ends the sleep: it is masked throughout, so it needs no handler. */
    before_restart = port_ticks();
    SYSTICK_CONTROL = SYSTICK_PAUSED;
    __asm__ volatile("cpsid i" ::: "memory");
    NVIC_UNPEND = UART_RX_BIT;
    NVIC_ENABLE = UART_RX_BIT;
    if ((*ready & mask) == 0u) {
        __asm__ volatile("wfi" ::: "memory");
    }
    NVIC_DISABLE = UART_RX_BIT;
    __asm__ volatile("cpsie i" ::: "memory");
    restart_systick();
}

/* Every call takes the same number of instructions, so that a measurement can subtract them. */
__attribute__((noinline)) uint64_t port_ticks(void)
{
    uint32_t wrapped, value;
    if (COUNTER_PRESENT != 0u) {
        return COUNTER;
    }
    do {
        wrapped = systick_wraps;
        value = SYSTICK_VALUE;
    } while (wrapped != systick_wraps);
    /* SysTick counts down, and interrupts on reaching zero. */
    return before_restart + wrapped * (INSTRUCTIONS_PER_WRAP - HANDLER_INSTRUCTIONS)
        + ((((0u - value) & SYSTICK_MASK) * INSTRUCTIONS_PER_WRAP + (1u << 23)) >> 24);
}

port_clock_info port_clock(void)
{
    const port_clock_info info = {BOARD_CLOCK_HZ, BOARD_CLOCK_HZ, PORT_TICKS_INSTRUCTIONS};
    return info;
}
