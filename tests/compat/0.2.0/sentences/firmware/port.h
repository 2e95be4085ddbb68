/* SPDX-License-Identifier: MIT */
/* What the firmware needs from a board. `port` in board.toml lists the sources that define it. */
#ifndef EDGELLM_PORT_H
#define EDGELLM_PORT_H

#include <stddef.h>
#include <stdint.h>

#include "board.h"

/* What port_ticks counts. The values are part of the wire protocol. */
enum {
    PORT_TICKS_CYCLES = 0,       /* core cycles on hardware */
    PORT_TICKS_INSTRUCTIONS = 1, /* executed instructions on an emulator */
    PORT_TICKS_TIME = 2          /* a clock of the operating system */
};

typedef struct {
    uint32_t core_hz;     /* the clock that the core really runs at; 0 if it is unknown */
    uint32_t ticks_per_s; /* for instructions, a nominal rate that paces "still working" frames */
    uint32_t tick_unit;
} port_clock_info;

/* Starts the clocks, the counter and the UART (115200 baud, 8N1). Variables are ready by then. */
void port_init(void);

/* The next received byte, or -1 if there is none yet. It may sleep until one arrives. */
int port_read(void);

/* Like port_read, but it never sleeps. Optional: it lets Ctrl-C stop the terminal's answers. */
int port_poll(void);

/* Sends the bytes unchanged. The fault handler calls it, so it must not rely on interrupts. */
void port_write(const uint8_t *bytes, size_t count);

/* How often received bytes were lost, to an overrun or a full buffer. */
uint32_t port_dropped(void);

/* A counter that never wraps. It may stand still while port_read sleeps. */
uint64_t port_ticks(void);

port_clock_info port_clock(void);

#endif
