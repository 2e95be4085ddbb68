/* SPDX-License-Identifier: MIT */
/* A prompt for a person at a plain serial terminal, on the UART that also carries frames. */
#ifndef EDGELLM_TERMINAL_H
#define EDGELLM_TERMINAL_H

#include <stdint.h>

/* Sees each received byte, and answers the line that it ends. Returns the byte for the frame
 * reader: the same one, or the zero that interrupted the answer. */
uint8_t terminal_receive(uint8_t byte);

/* An intact frame has just ended, so what follows may be typed. */
void terminal_after_frame(void);

#endif
