#include "cortex_m.h"

#define UART(offset) REGISTER(0x40004000u + (offset))

void port_init(void)
{
    UART(0x10) = UART_DIVISOR_AT(BOARD_CLOCK_HZ);
    UART(0x08) = 0xBu; /* send, receive, and interrupt on receiving */
    (void)UART(0x00);  /* drop a stale byte */
    cortex_m_start(BOARD_CLOCK_HZ);
}

void uart_interrupt(void)
{
    UART(0x0C) = 2u;
    if (UART(0x04) & 2u) {
        uart_received(UART(0x00));
    }
}

void port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while (UART(0x04) & 1u) {
        }
        UART(0x00) = bytes[i];
    }
}
