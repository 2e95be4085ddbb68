/* SPDX-License-Identifier: MIT */
/* A serial port on the USB socket of an RP2040 or RP2350. The board file defines USB_IRQ. */
#ifndef EDGELLM_RP2_USB_H
#define EDGELLM_RP2_USB_H

#include "cortex_m.h"

/* The controller must be out of reset, with its 48 MHz clock. */
void usb_start(void);

/* Sends the bytes if a host has configured the device. It drops them if that host stops reading. */
void usb_write(const uint8_t *bytes, size_t count);

/* Whether a program on the host has the port open. */
int usb_is_open(void);

#endif
