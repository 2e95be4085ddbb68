/* SPDX-License-Identifier: MIT */
/* The CMSDK UART of QEMU's MPS2 and MPS3 machines. It polls, because an emulator holds input back
 * until the last byte has been read. */
#include "emulated_core.h"
#include "port.h"

#define UART_DATA REGISTER(UART_BASE + 0x00u)
#define UART_STATE REGISTER(UART_BASE + 0x04u)
#define UART_CONTROL REGISTER(UART_BASE + 0x08u)
#define UART_CLEAR_INTERRUPT REGISTER(UART_BASE + 0x0Cu)
#define UART_DIVISOR REGISTER(UART_BASE + 0x10u)

#define STATE_TX_FULL 0x1u
#define STATE_RX_FULL 0x2u
#define STATE_RX_OVERRUN 0x8u
#define CONTROL_TX_RX_AND_RX_INTERRUPT 0xBu
#define INTERRUPT_RX 0x2u

static uint32_t overruns;

void port_init(void)
{
    UART_DIVISOR = BOARD_CLOCK_HZ / 115200u;
    UART_CONTROL = CONTROL_TX_RX_AND_RX_INTERRUPT;
    (void)UART_DATA; /* QEMU looks for waiting input only after a read */
    emulated_core_init();
}

int port_read(void)
{
    const uint32_t state = UART_STATE;
    if ((state & STATE_RX_OVERRUN) != 0u) {
        UART_STATE = STATE_RX_OVERRUN;
        overruns++;
    }
    if ((state & STATE_RX_FULL) != 0u) {
        return (int)(UART_DATA & 0xFFu);
    }
    UART_CLEAR_INTERRUPT = INTERRUPT_RX;
    emulated_core_wait(&UART_STATE, STATE_RX_FULL);
    return -1;
}

int port_poll(void)
{
    return (UART_STATE & STATE_RX_FULL) != 0u ? port_read() : -1;
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while ((UART_STATE & STATE_TX_FULL) != 0u) {
        }
        UART_DATA = bytes[i];
    }
}

uint32_t port_dropped(void)
{
    return overruns;
}
