/* SPDX-License-Identifier: MIT */
/* What the UARTs of the emulated boards share. */
#ifndef EDGELLM_EMULATED_CORE_H
#define EDGELLM_EMULATED_CORE_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))

void emulated_core_init(void);

/* Sleeps until the UART raises UART_RX_IRQ, unless `ready` has one of the bits of `mask` set
 * already. An idle emulator then takes no processor time. */
void emulated_core_wait(const volatile uint32_t *ready, uint32_t mask);

#endif
