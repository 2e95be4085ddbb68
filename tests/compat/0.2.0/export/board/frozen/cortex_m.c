/* SPDX-License-Identifier: MIT */
#include "cortex_m.h"

#include "startup.h"

#define SYSTICK_CONTROL REGISTER(0xE000E010u)
#define SYSTICK_RELOAD REGISTER(0xE000E014u)
#define SYSTICK_VALUE REGISTER(0xE000E018u)
#define NVIC_ENABLE(irq) REGISTER(0xE000E100u + 4u * ((irq) / 32u))
#define ICSR REGISTER(0xE000ED04u)
#define CCR REGISTER(0xE000ED14u)
#define CCSIDR REGISTER(0xE000ED80u)
#define CSSELR REGISTER(0xE000ED84u)
#define DEMCR REGISTER(0xE000EDFCu)
#define ICIALLU REGISTER(0xE000EF50u)
#define DCISW REGISTER(0xE000EF60u)
#define DWT_CONTROL REGISTER(0xE0001000u)

#define SYSTICK_RUNNING 7u /* enabled, interrupting, on the core's clock */
#define SYSTICK_PAUSED 6u
#define SYSTICK_BITS 24
#define SYSTICK_MASK ((1u << SYSTICK_BITS) - 1u)
#define ICSR_SYSTICK_PENDING (1u << 26)
#define CCR_DATA_CACHE (1u << 16)
#define CCR_INSTRUCTION_CACHE (1u << 17)
#define CCR_LOOP_CACHE (1u << 19)
#define DEMCR_TRACE (1u << 24)

#define WAIT_READS 50000u
#define BUFFER_SIZE 256u /* four of the host's frames; a power of two */

/* The interrupt writes only `stored`, and port_poll only `taken`, so neither needs a lock. */
static volatile uint8_t buffer[BUFFER_SIZE];
static volatile uint32_t stored, taken, lost;
static volatile uint32_t systick_wraps;
static port_clock_info timing;

#ifdef USB_IRQ
IN_SECTION(".vectors.device")
static const interrupt_vector device_vectors[] = {
    [UART_IRQ] = uart_interrupt, [USB_IRQ] = usb_interrupt};
static serial_line last_line;

serial_line cortex_m_last_line(void)
{
    return last_line;
}
#else
IN_SECTION(".vectors.device")
static const interrupt_vector device_vectors[UART_IRQ + 1u] = {[UART_IRQ] = uart_interrupt};
#define usb_has_input() 0
#endif

void uart_received(uint32_t byte)
{
    if (stored - taken == BUFFER_SIZE) {
        uart_lost();
        return;
    }
    buffer[stored % BUFFER_SIZE] = (uint8_t)byte;
    stored = stored + 1u;
}

void uart_lost(void)
{
    lost = lost + 1u;
}

uint32_t port_dropped(void)
{
    return lost;
}

int port_poll(void)
{
    int byte = -1;
    if (stored != taken) {
        byte = buffer[taken % BUFFER_SIZE];
        taken = taken + 1u;
    }
#ifdef USB_IRQ
    if (byte >= 0) {
        last_line = LINE_UART;
    } else if ((byte = usb_read()) >= 0) {
        last_line = LINE_USB;
    }
#endif
    return byte;
}

int port_read(void)
{
    /* A masked interrupt still ends the sleep, so no byte can slip in between test and sleep. */
    __asm__ volatile("cpsid i" ::: "memory");
    if (stored == taken && !usb_has_input()) {
        SYSTICK_CONTROL = SYSTICK_PAUSED;
        show_waiting(1);
        __asm__ volatile("dsb\n wfi" ::: "memory");
        show_waiting(0);
        SYSTICK_CONTROL = SYSTICK_RUNNING;
    }
    __asm__ volatile("cpsie i\n isb" ::: "memory");
    return port_poll();
}

int cortex_m_wait(const volatile uint32_t *reg, uint32_t mask, uint32_t value)
{
    for (uint32_t reads = 0; reads < WAIT_READS; reads++) {
        if ((*reg & mask) == value) {
            return 1;
        }
    }
    return 0;
}

void systick_handler(void)
{
    systick_wraps = systick_wraps + 1u;
}

/* SysTick rather than the DWT's counter, which the Cortex-M0+ lacks. */
uint64_t port_ticks(void)
{
    uint32_t wraps, value;
    uint64_t cycles;
    do {
        wraps = systick_wraps;
        value = SYSTICK_VALUE;
    } while ((ICSR & ICSR_SYSTICK_PENDING) != 0u || wraps != systick_wraps);
    /* It counts down, and interrupts on reaching zero. */
    cycles = (uint64_t)wraps << SYSTICK_BITS | ((0u - value) & SYSTICK_MASK);
#ifdef QEMU_CLOCK_HZ
    if (timing.tick_unit == PORT_TICKS_INSTRUCTIONS) {
        /* QEMU runs with `-icount shift=7`, so each instruction takes 2^7 ns of its time. */
        const uint64_t per_wrap = ((uint64_t)(1000000000u >> 7) << SYSTICK_BITS) / QEMU_CLOCK_HZ;
        return wraps * per_wrap + ((cycles & SYSTICK_MASK) * per_wrap >> SYSTICK_BITS);
    }
#endif
    return cycles;
}

port_clock_info port_clock(void)
{
    return timing;
}

static void enable_caches(void)
{
#if defined(HAS_CACHES) && HAS_CACHES
    uint32_t geometry;
    CSSELR = 0u; /* the data cache: four ways of 32-byte lines, with arbitrary contents */
    __asm__ volatile("dsb" ::: "memory");
    geometry = CCSIDR;
    if ((CCR & CCR_DATA_CACHE) == 0u) {
        for (uint32_t set = 0; set <= (geometry >> 13 & 0x7FFFu); set++) {
            for (uint32_t way = 0; way <= (geometry >> 3 & 3u); way++) {
                DCISW = way << 30 | set << 5;
            }
        }
    }
    ICIALLU = 0u;
    __asm__ volatile("dsb\n isb" ::: "memory");
    CCR |= CCR_DATA_CACHE | CCR_INSTRUCTION_CACHE;
#endif
#ifdef __ARM_FEATURE_MVE
    CCR |= CCR_LOOP_CACHE; /* without it, a low-overhead loop pays for every branch */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
}

void cortex_m_start(uint32_t core_hz)
{
    timing.core_hz = timing.ticks_per_s = core_hz;
    timing.tick_unit = PORT_TICKS_CYCLES;
#ifdef QEMU_CLOCK_HZ
    /* The chip has a watchpoint unit and QEMU has none. QEMU's time must not pass for cycles. */
    DEMCR |= DEMCR_TRACE;
    __asm__ volatile("dsb\n isb" ::: "memory");
    if (DWT_CONTROL == 0u) {
        timing.tick_unit = PORT_TICKS_INSTRUCTIONS;
    }
#endif
    enable_caches();
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_VALUE = 0u;
    SYSTICK_CONTROL = SYSTICK_RUNNING;
    NVIC_ENABLE(UART_IRQ) = 1u << (UART_IRQ % 32u);
#ifdef USB_IRQ
    NVIC_ENABLE(USB_IRQ) = 1u << (USB_IRQ % 32u);
#endif
    __asm__ volatile("cpsie i" ::: "memory"); /* a boot loader may have masked them */
}
