/* SPDX-License-Identifier: MIT */
/* What every real Cortex-M board shares: a receive buffer, a cycle counter, sleep and caches.
 *
 * With cortex_m.c, a port defines only port_init, port_write and uart_interrupt, and its board
 * file defines UART_IRQ.
 */
#ifndef EDGELLM_CORTEX_M_H
#define EDGELLM_CORTEX_M_H

#include <stdint.h>

#include "port.h"

#define REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))

#define UART_BAUD 115200u
/* For a UART that divides its clock by a whole number. */
#define UART_DIVISOR_AT(hz) (((hz) + UART_BAUD / 2u) / UART_BAUD)

/* If 1, the port leaves the PLL off. `edgellm flash --safe-clock` sets it. */
#ifndef SAFE_CLOCK
#define SAFE_CLOCK 0
#endif

/* The port defines this. It passes each byte to uart_received, and each overrun to uart_lost. */
void uart_interrupt(void);
void uart_received(uint32_t byte);
void uart_lost(void);

#ifdef USB_IRQ
/* A port with a second line, on USB, defines these. usb_read gives -1 if there is no byte. */
void usb_interrupt(void);
int usb_has_input(void);
int usb_read(void);

/* Where the last byte that the program read came from. */
typedef enum { LINE_NONE, LINE_UART, LINE_USB } serial_line;
serial_line cortex_m_last_line(void);
#endif

/* A port with an LED defines this. port_read calls it before and after it sleeps. */
#ifdef RP2_LED_PIN
void show_waiting(int is_waiting);
#else
#define show_waiting(is_waiting) (void)0
#endif

/* Whether (*reg & mask) became `value`. It gives up after 50,000 reads, which is several
 * milliseconds at any chip's reset clock: many times what a PLL or a regulator needs. */
int cortex_m_wait(const volatile uint32_t *reg, uint32_t mask, uint32_t value);

/* Ends port_init: starts the counter, the UART's interrupt and the caches of an M7 or M55. */
void cortex_m_start(uint32_t core_hz);

#endif
