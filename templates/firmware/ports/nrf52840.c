/* SPDX-License-Identifier: MIT */
/* An nRF52840, with UART0 on the pins UART_TX_PIN and UART_RX_PIN of port 0. */
#include "cortex_m.h"

#define CLOCK_START_CRYSTAL REGISTER(0x40000000u)
#define CLOCK_CRYSTAL_STARTED REGISTER(0x40000100u)
#define APPROTECT_DISABLE REGISTER(0x40000558u)
#define NVMC_READY REGISTER(0x4001E400u)
#define NVMC_CONFIG REGISTER(0x4001E504u)
#define NVMC_ICACHECNF REGISTER(0x4001E540u)
#define FICR_REVISION REGISTER(0x10000134u)
#define UICR_PSELRESET(copy) REGISTER(0x10001200u + 4u * (copy))
#define UICR_APPROTECT REGISTER(0x10001208u)
#define GPIO_OUTSET REGISTER(0x50000508u)
#define GPIO_PIN_CNF(pin) REGISTER(0x50000700u + 4u * (pin))
#define UART_START_RX REGISTER(0x40002000u)
#define UART_START_TX REGISTER(0x40002008u)
#define UART_RX_READY REGISTER(0x40002108u)
#define UART_TX_READY REGISTER(0x4000211Cu)
#define UART_INTENSET REGISTER(0x40002304u)
#define UART_ERRORSRC REGISTER(0x40002480u)
#define UART_ENABLE REGISTER(0x40002500u)
#define UART_PSEL_TXD REGISTER(0x4000250Cu)
#define UART_PSEL_RXD REGISTER(0x40002514u)
#define UART_RXD REGISTER(0x40002518u)
#define UART_TXD REGISTER(0x4000251Cu)
#define UART_BAUDRATE REGISTER(0x40002524u)
#define AIRCR REGISTER(0xE000ED0Cu)

#define ERASED 0xFFFFFFFFu
#define WRITE_ENABLED 1u
#define SYSTEM_RESET 0x05FA0004u
#define PIN_OUTPUT 3u
#define PIN_INPUT_PULLED_UP (3u << 2)
#define ENABLED_WITHOUT_DMA 4u
#define BAUD_115200 0x01D7E000u
#define INTERRUPT_RX_READY (1u << 2)
#define ERROR_OVERRUN 1u
#define FIRST_SELF_LOCKING_REVISION 5u

#ifdef RESET_PIN
/* Unlocking erases the UICR, and with it the choice of a reset pin. Nordic's start-up code puts it
 * back in the same way. The chip reads the UICR only as it resets. */
static void restore_reset_pin(void)
{
    int restored = 0;
    for (uint32_t copy = 0; copy < 2u; copy++) {
        if (UICR_PSELRESET(copy) == ERASED) {
            NVMC_CONFIG = WRITE_ENABLED;
            (void)cortex_m_wait(&NVMC_READY, 1u, 1u);
            UICR_PSELRESET(copy) = RESET_PIN;
            (void)cortex_m_wait(&NVMC_READY, 1u, 1u);
            NVMC_CONFIG = 0u;
            restored |= UICR_PSELRESET(copy) != ERASED; /* or it would reset for ever */
        }
    }
    if (restored) {
        __asm__ volatile("dsb" ::: "memory");
        AIRCR = SYSTEM_RESET;
        __asm__ volatile("dsb" ::: "memory");
    }
}
#endif

void port_init(void)
{
    /* Newer chips lock their debug port at every reset, unless the firmware repeats the choice
     * that the owner stored in the UICR. */
    if (FICR_REVISION >= FIRST_SELF_LOCKING_REVISION) {
        APPROTECT_DISABLE = UICR_APPROTECT;
    }
#ifdef RESET_PIN
    restore_reset_pin();
#endif
    NVMC_ICACHECNF = 1u;
    /* The core runs at 64 MHz either way. The crystal makes that, and the baud rate, exact. */
    if (!SAFE_CLOCK) {
        CLOCK_CRYSTAL_STARTED = 0u;
        CLOCK_START_CRYSTAL = 1u;
        (void)cortex_m_wait(&CLOCK_CRYSTAL_STARTED, 1u, 1u);
    }

    GPIO_OUTSET = 1u << UART_TX_PIN;
    GPIO_PIN_CNF(UART_TX_PIN) = PIN_OUTPUT;
    GPIO_PIN_CNF(UART_RX_PIN) = PIN_INPUT_PULLED_UP;
    UART_PSEL_TXD = UART_TX_PIN;
    UART_PSEL_RXD = UART_RX_PIN;
    UART_BAUDRATE = BAUD_115200;
    UART_ENABLE = ENABLED_WITHOUT_DMA;
    UART_INTENSET = INTERRUPT_RX_READY;
    UART_START_RX = 1u;
    UART_START_TX = 1u;
    cortex_m_start(BOARD_CLOCK_HZ);
}

void uart_interrupt(void)
{
    while (UART_RX_READY != 0u) {
        UART_RX_READY = 0u; /* first, since the read raises it again if more bytes wait */
        uart_received(UART_RXD);
    }
    if ((UART_ERRORSRC & ERROR_OVERRUN) != 0u) {
        UART_ERRORSRC = ERROR_OVERRUN;
        uart_lost();
    }
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        UART_TX_READY = 0u;
        UART_TXD = bytes[i];
        while (UART_TX_READY == 0u) {
        }
    }
}
