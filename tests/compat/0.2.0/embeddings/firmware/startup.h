/* SPDX-License-Identifier: MIT */
/* Start-up for any Cortex-M, and the places where a port joins it.
 *
 * A port adds to the image by naming a section:
 *   .boot            the very start of flash, such as a second-stage loader
 *   .vectors.device  the interrupt vectors, straight after the core's sixteen
 *   .boot_block      straight after the vectors, such as an image definition
 *   .ramfunc         code that is copied to RAM with the variables
 * A file ending in .ld among the port's sources is added to the linker script's SECTIONS.
 */
#ifndef EDGELLM_STARTUP_H
#define EDGELLM_STARTUP_H

#include <stdint.h>

#define IN_SECTION(name) __attribute__((section(name), used))

typedef void (*interrupt_vector)(void);

/* For vectors that should never fire. */
void fault_handler(void);

/* A port may define these. The first runs before any variable is ready. */
void port_early_init(void);
void systick_handler(void);
void port_start_failed(void);  /* the model could not start, which every request will be told */
int port_is_second_core(void); /* whose stack is elsewhere */

typedef struct {
    uint32_t pc, lr;    /* 0 if the stack overflowed, so that the core could not save them */
    uint32_t exception; /* 3 is HardFault; from 16 up, an interrupt */
    uint32_t status;    /* CFSR; 0 on cores without it */
    uint32_t stack_overflowed;
} fault_record;

/* The program defines these two, and neither returns. port_init has run before the first. */
void firmware_main(void);
void firmware_fault(const fault_record *fault);

#endif
