/* SPDX-License-Identifier: MIT */
/* An RP2040 or RP2350 with a 12 MHz crystal, and UART0 on GP0 (TX) and GP1 (RX).
 *
 * The two chips have the same blocks at different addresses. The UART runs straight from the
 * crystal, so its rate does not depend on the PLL.
 *
 * A board file may add USB_IRQ with rp2_usb.c, PSRAM_PIN with rp2350_psram.c, and RP2_LED_PIN. The
 * LED is lit while the firmware waits, and flickers while it works. After a fault it blinks for
 * good, and it stays dark if the model could not start.
 */
#include "cortex_m.h"
#include "startup.h"

#ifdef USB_IRQ
#include "rp2_usb.h"
#endif

#if __ARM_ARCH == 6
#define CLOCKS 0x40008000u
#define RESETS 0x4000C000u
#define IO_BANK0 0x40014000u
#define PADS_BANK0 0x4001C000u
#define XOSC 0x40024000u
#define PLL_SYS 0x40028000u
#define UART0 0x40034000u
#define RESET_PLL (1u << 12)
#define RESET_UART_AND_PINS (1u << 22 | 1u << 8 | 1u << 5)
#define UNDIVIDED (1u << 8)
#define PLL_USB 0x4002C000u
#define RESET_USB_PLL (1u << 13)
#define RESET_USB (1u << 24 | 1u << 21) /* with the timer, which rp2_usb.c reads */
#define CLK_USB 0x54u
#define WATCHDOG_TICK REGISTER(0x4005802Cu)
#define GPIO_HIGH REGISTER(0xD0000014u)
#define GPIO_LOW REGISTER(0xD0000018u)
#define GPIO_DRIVE REGISTER(0xD0000024u)
#else
#define CLOCKS 0x40010000u
#define RESETS 0x40020000u
#define IO_BANK0 0x40028000u
#define PADS_BANK0 0x40038000u
#define XOSC 0x40048000u
#define PLL_SYS 0x40050000u
#define UART0 0x40070000u
#define RESET_PLL (1u << 14)
#define RESET_UART_AND_PINS (1u << 26 | 1u << 9 | 1u << 6)
#define UNDIVIDED (1u << 16)
#define PLL_USB 0x40058000u
#define RESET_USB_PLL (1u << 15)
#define RESET_USB (1u << 28)
#define CLK_USB 0x60u
#define GPIO_HIGH REGISTER(0xD0000018u)
#define GPIO_LOW REGISTER(0xD0000020u)
#define GPIO_DRIVE REGISTER(0xD0000038u)
#define QMI_M0_TIMING REGISTER(0x400D000Cu)
#define QMI_M0_RCMD REGISTER(0x400D0014u)
#define FLASH_CLOCK_PAD REGISTER(0x40040004u)
#define FLASH_DATA_PAD(line) REGISTER(0x40040008u + 4u * (line))
#define PAD_FAST_8_MA 0x21u
#define PAD_SCHMITT (1u << 1)
#define TIMING_DELAY_AND_DIVIDER 0x7FFu
#define TIMING_HALF_CLOCK (2u << 8 | 2u) /* data is sampled two half cycles late */

/* The boot ROM runs only an image that has this block in its first 4 KiB: a start marker, "a
 * secure Arm executable for the RP2350", the end of the items, a link to itself, an end marker. */
IN_SECTION(".boot_block")
static const uint32_t image_definition[] = {0xFFFFDED3u, 0x10210142u, 0x1FFu, 0u, 0xAB123579u};
#endif

#define CLK_REF_CTRL REGISTER(CLOCKS + 0x30u)
#define CLK_REF_DIV REGISTER(CLOCKS + 0x34u)
#define CLK_REF_SELECTED REGISTER(CLOCKS + 0x38u)
#define CLK_SYS_CTRL REGISTER(CLOCKS + 0x3Cu)
#define CLK_SYS_DIV REGISTER(CLOCKS + 0x40u)
#define CLK_SYS_SELECTED REGISTER(CLOCKS + 0x44u)
#define CLK_PERI_CTRL REGISTER(CLOCKS + 0x48u)
#define RESETS_RESET REGISTER(RESETS + 0x0u)
#define RESETS_DONE REGISTER(RESETS + 0x8u)
#define GPIO_CTRL(pin) REGISTER(IO_BANK0 + 4u + 8u * (pin))
#define PAD(pin) REGISTER(PADS_BANK0 + 4u + 4u * (pin))
#define XOSC_CTRL REGISTER(XOSC + 0x0u)
#define XOSC_STATUS REGISTER(XOSC + 0x4u)
#define XOSC_STARTUP REGISTER(XOSC + 0xCu)
#define PLL_CS(pll) REGISTER((pll) + 0x0u)
#define PLL_PWR(pll) REGISTER((pll) + 0x4u)
#define PLL_FBDIV(pll) REGISTER((pll) + 0x8u)
#define PLL_PRIM(pll) REGISTER((pll) + 0xCu)
#define CLK_USB_CTRL REGISTER(CLOCKS + CLK_USB)
#define CLK_USB_DIV REGISTER(CLOCKS + CLK_USB + 4u)
#define CORE_NUMBER REGISTER(0xD0000000u)
#define UART_DR REGISTER(UART0 + 0x00u)
#define UART_FR REGISTER(UART0 + 0x18u)
#define UART_IBRD REGISTER(UART0 + 0x24u)
#define UART_FBRD REGISTER(UART0 + 0x28u)
#define UART_LCR_H REGISTER(UART0 + 0x2Cu)
#define UART_CR REGISTER(UART0 + 0x30u)
#define UART_IMSC REGISTER(UART0 + 0x38u)

/* A clock's SELECTED register has one bit for each of these sources. */
#define REF_FROM_CRYSTAL 2u
#define SYS_FROM_REF 0u
#define SYS_FROM_AUX 1u /* whose own source, left at zero, is the PLL */
#define PERI_FROM_CRYSTAL (4u << 5)
#define PERI_ENABLE (1u << 11)
#define XOSC_1_TO_15_MHZ 0xAA0u
#define XOSC_ENABLE (0xFABu << 12)
#define READY (1u << 31) /* the crystal is stable, or the PLL has locked */
#define PWR_POST_DIVIDERS_OFF (1u << 3)
#define PWR_MODULATOR_OFF (1u << 2)
#define FUNCTION_UART 2u
#define FUNCTION_SOFTWARE 5u
#define PAD_OUTPUT 0x12u /* 4 mA, and no isolation */
#define TICK_ENABLE (1u << 9)
#define PAD_INPUT_PULLED_UP 0x5Au /* also 4 mA, a Schmitt trigger, and no isolation */
#define DR_OVERRUN (1u << 11)
#define FR_RX_EMPTY (1u << 4)
#define FR_TX_FULL (1u << 5)
#define LCR_8_BITS_WITH_FIFO 0x70u
#define CR_RX_TX_ENABLE 0x301u
#define IMSC_RX_AND_TIMEOUT 0x50u

#define CRYSTAL_HZ 12000000u
#define CRYSTAL_START_MS 6u
#define CRYSTAL_WAITS 20u
#define USB_PLL_HZ 1200000000u /* over 5 and 5, that is 48 MHz */
#define FAULT_POLLS (BOARD_CLOCK_HZ / 1024u) /* about a twentieth of a second */
#define BAUD_IN_64THS UART_DIVISOR_AT(4u * CRYSTAL_HZ)
/* The oscillator runs at clock_hz * PLL_DIVIDER * 2, which the two post dividers take out again. */
#define PLL_HZ (BOARD_CLOCK_HZ * PLL_DIVIDER * 2u)

#if PLL_HZ % CRYSTAL_HZ != 0 || PLL_HZ < 750000000u || PLL_HZ > 1600000000u || PLL_DIVIDER > 7
#error "clock_hz * PLL_DIVIDER * 2 must be a multiple of 12 MHz from 750 to 1600 MHz"
#endif

static int restart_blocks(uint32_t blocks)
{
    RESETS_RESET |= blocks;
    RESETS_RESET &= ~blocks;
    return cortex_m_wait(&RESETS_DONE, blocks, blocks);
}

static int switch_system_clock(uint32_t source)
{
    CLK_SYS_CTRL = (CLK_SYS_CTRL & ~1u) | source;
    return cortex_m_wait(&CLK_SYS_SELECTED, 3u, 1u << source);
}

/* Moves the core to the crystal. A debugger's reset can leave it on the PLL. */
static int start_crystal(void)
{
    uint32_t waits = 0;
    XOSC_STARTUP = CRYSTAL_START_MS * (CRYSTAL_HZ / 1000u) / 256u;
    XOSC_CTRL = XOSC_ENABLE | XOSC_1_TO_15_MHZ;
    while (!cortex_m_wait(&XOSC_STATUS, READY, READY)) {
        if (++waits == CRYSTAL_WAITS) {
            return 0;
        }
    }
    CLK_REF_CTRL = REF_FROM_CRYSTAL;
    if (!cortex_m_wait(&CLK_REF_SELECTED, 0xFu, 1u << REF_FROM_CRYSTAL)
        || !switch_system_clock(SYS_FROM_REF)) {
        return 0;
    }
    CLK_SYS_CTRL = SYS_FROM_REF;
    CLK_REF_DIV = UNDIVIDED;
    CLK_SYS_DIV = UNDIVIDED;
    return 1;
}

static int lock_pll(uint32_t pll, uint32_t block, uint32_t hz, uint32_t first, uint32_t second)
{
    if (!restart_blocks(block)) {
        return 0;
    }
    PLL_FBDIV(pll) = hz / CRYSTAL_HZ;
    PLL_PWR(pll) = PWR_POST_DIVIDERS_OFF | PWR_MODULATOR_OFF;
    if (!cortex_m_wait(&PLL_CS(pll), READY, READY)) {
        return 0;
    }
    PLL_PRIM(pll) = first << 16 | second << 12;
    PLL_PWR(pll) = PWR_MODULATOR_OFF;
    return 1;
}

/* On failure the core stays on the crystal. */
static int start_pll(void)
{
    if (!lock_pll(PLL_SYS, RESET_PLL, PLL_HZ, PLL_DIVIDER, 2u)) {
        return 0;
    }
    if (!switch_system_clock(SYS_FROM_AUX)) {
        CLK_SYS_CTRL = SYS_FROM_REF;
        return 0;
    }
#ifdef QMI_M0_TIMING
    /* If the ROM found quad reads (0xEB) to work at a third of the clock, use half of it, as the
     * SDK's loader for this flash does. That rate needs its sharper clock edge, and inputs without
     * the delay of a Schmitt trigger. rp2040_boot.S does the same for the RP2040. */
    if ((QMI_M0_RCMD & 0xFFu) == 0xEBu && (QMI_M0_TIMING & 0xFFu) == 3u) {
        FLASH_CLOCK_PAD = PAD_FAST_8_MA;
        for (uint32_t line = 0; line < 4u; line++) {
            FLASH_DATA_PAD(line) &= ~PAD_SCHMITT;
        }
        QMI_M0_TIMING = (QMI_M0_TIMING & ~TIMING_DELAY_AND_DIVIDER) | TIMING_HALF_CLOCK;
    }
#endif
    return 1;
}

#ifdef USB_IRQ
static int has_usb;

/* The controller needs a core that is faster than itself. */
static void start_usb(void)
{
    CLK_USB_CTRL = 0u; /* from its own PLL */
    if (lock_pll(PLL_USB, RESET_USB_PLL, USB_PLL_HZ, 5u, 5u)) {
        CLK_USB_DIV = UNDIVIDED;
        CLK_USB_CTRL = PERI_ENABLE;
#ifdef WATCHDOG_TICK
        WATCHDOG_TICK = TICK_ENABLE | CRYSTAL_HZ / 1000000u;
#endif
        has_usb = restart_blocks(RESET_USB);
    }
    if (has_usb) {
        usb_start();
    }
}
#endif

static int is_lit, is_dark;

static void light(int on)
{
    is_lit = on;
#ifdef RP2_LED_PIN
    *(on ? &GPIO_HIGH : &GPIO_LOW) = 1u << RP2_LED_PIN;
#endif
}

#ifdef RP2_LED_PIN
void show_waiting(int is_waiting)
{
    light(is_waiting && !is_dark);
}
#endif

void port_start_failed(void)
{
    is_dark = 1;
    light(0);
}

int port_is_second_core(void)
{
    return CORE_NUMBER != 0u;
}

#ifdef PSRAM_PIN
int psram_start(uint32_t core_hz);

/* The fault's report has this function's name. */
__attribute__((noinline)) static void psram_is_missing(void)
{
    __builtin_trap();
}
#endif

void port_init(void)
{
    /* Without the crystal no baud rate is known, so the host will report silence. */
    const int fast = start_crystal() && !SAFE_CLOCK && start_pll();

    CLK_PERI_CTRL = PERI_FROM_CRYSTAL;
    CLK_PERI_CTRL = PERI_FROM_CRYSTAL | PERI_ENABLE;
    (void)restart_blocks(RESET_UART_AND_PINS);
    UART_IBRD = BAUD_IN_64THS / 64u;
    UART_FBRD = BAUD_IN_64THS % 64u;
    UART_LCR_H = LCR_8_BITS_WITH_FIFO; /* after the divisor, which this write latches */
    UART_IMSC = IMSC_RX_AND_TIMEOUT;
    UART_CR = CR_RX_TX_ENABLE;
    for (uint32_t pin = 0; pin < 2u; pin++) {
        GPIO_CTRL(pin) = FUNCTION_UART;
        PAD(pin) = PAD_INPUT_PULLED_UP;
    }
#ifdef RP2_LED_PIN
    GPIO_DRIVE = 1u << RP2_LED_PIN;
    GPIO_CTRL(RP2_LED_PIN) = FUNCTION_SOFTWARE;
    PAD(RP2_LED_PIN) = PAD_OUTPUT;
#endif
#ifdef USB_IRQ
    if (fast) {
        start_usb();
    }
#endif
#ifdef PSRAM_PIN
    if (!psram_start(fast ? BOARD_CLOCK_HZ : CRYSTAL_HZ)) {
        psram_is_missing();
    }
#endif
    cortex_m_start(fast ? BOARD_CLOCK_HZ : CRYSTAL_HZ);
}

void uart_interrupt(void)
{
    while ((UART_FR & FR_RX_EMPTY) == 0u) {
        const uint32_t word = UART_DR;
        if ((word & DR_OVERRUN) != 0u) {
            uart_lost();
        }
        uart_received(word);
    }
}

static void uart_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while ((UART_FR & FR_TX_FULL) != 0u) {
        }
        UART_DR = bytes[i];
    }
}

/* An answer takes the line that the request came on. A fault's report takes both, and since no
 * interrupt runs by then, it serves USB for a while itself. */
void port_write(const uint8_t *bytes, size_t count)
{
    uint32_t exception;
    __asm__ volatile("mrs %0, ipsr" : "=r"(exception));
    light(!is_lit && !is_dark);
#ifdef USB_IRQ
    const serial_line line = exception ? LINE_NONE : cortex_m_last_line();
    if (line != LINE_USB) {
        uart_write(bytes, count);
    }
    if (line == LINE_USB || (line == LINE_NONE && usb_is_open())) {
        usb_write(bytes, count);
    }
    for (uint32_t polls = 0; exception && has_usb && polls < FAULT_POLLS; polls++) {
        usb_interrupt();
        (void)usb_read();
    }
#else
    uart_write(bytes, count);
#endif
}
