/* SPDX-License-Identifier: MIT */
/* UART0 of the AN547 FPGA image, a CMSDK UART. The board's controller sets up every clock. */
#include "cortex_m.h"

#define UART_DATA REGISTER(0x49303000u)
#define UART_STATE REGISTER(0x49303004u)
#define UART_CONTROL REGISTER(0x49303008u)
#define UART_CLEAR_INTERRUPT REGISTER(0x4930300Cu)
#define UART_DIVISOR REGISTER(0x49303010u)

#define STATE_TX_FULL 0x1u
#define STATE_RX_FULL 0x2u
#define STATE_RX_OVERRUN 0x8u
#define CONTROL_TX_RX_AND_RX_INTERRUPT 0xBu
#define INTERRUPT_RX 0x2u

#define PERIPHERAL_HZ 25000000u

void port_init(void)
{
    UART_DIVISOR = UART_DIVISOR_AT(PERIPHERAL_HZ);
    UART_CONTROL = CONTROL_TX_RX_AND_RX_INTERRUPT;
    (void)UART_DATA; /* drops a stale byte, which would raise no interrupt */
    cortex_m_start(BOARD_CLOCK_HZ);
}

void uart_interrupt(void)
{
    UART_CLEAR_INTERRUPT = INTERRUPT_RX; /* first, so that the next byte raises it again */
    if ((UART_STATE & STATE_RX_FULL) != 0u) {
        uart_received(UART_DATA);
    }
    if ((UART_STATE & STATE_RX_OVERRUN) != 0u) {
        UART_STATE = STATE_RX_OVERRUN;
        uart_lost();
    }
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while ((UART_STATE & STATE_TX_FULL) != 0u) {
        }
        UART_DATA = bytes[i];
    }
}
