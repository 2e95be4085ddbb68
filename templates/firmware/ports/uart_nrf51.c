/* SPDX-License-Identifier: MIT */
/* The nRF51 UART of QEMU's micro:bit. It polls, because an emulator holds input back while its
 * buffer is full, and it sets up no pins. */
#include "emulated_core.h"
#include "port.h"

#define UART_START_RX REGISTER(UART_BASE + 0x000u)
#define UART_START_TX REGISTER(UART_BASE + 0x008u)
#define UART_RX_READY REGISTER(UART_BASE + 0x108u)
#define UART_TX_READY REGISTER(UART_BASE + 0x11Cu)
#define UART_ENABLE_INTERRUPT REGISTER(UART_BASE + 0x304u)
#define UART_ENABLE REGISTER(UART_BASE + 0x500u)
#define UART_RX_DATA REGISTER(UART_BASE + 0x518u)
#define UART_TX_DATA REGISTER(UART_BASE + 0x51Cu)

#define ENABLED 4u
#define INTERRUPT_RX_READY 0x4u

void port_init(void)
{
    UART_ENABLE = ENABLED;
    UART_ENABLE_INTERRUPT = INTERRUPT_RX_READY;
    UART_START_RX = 1u;
    UART_START_TX = 1u;
    emulated_core_init();
}

int port_read(void)
{
    if (UART_RX_READY != 0u) {
        UART_RX_READY = 0u; /* first, since the read raises it again if more bytes wait */
        return (int)(UART_RX_DATA & 0xFFu);
    }
    emulated_core_wait(&UART_RX_READY, 1u);
    return -1;
}

int port_poll(void)
{
    return UART_RX_READY != 0u ? port_read() : -1;
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        UART_TX_READY = 0u;
        UART_TX_DATA = bytes[i];
        while (UART_TX_READY == 0u) {
        }
    }
}

uint32_t port_dropped(void)
{
    return 0u;
}
