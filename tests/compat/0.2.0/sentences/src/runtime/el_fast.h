/* SPDX-License-Identifier: MIT */
/* What EDGELLM_FAST turns on. The export's el_config.h has the plan's choices; these are defaults.
 *
 * Without it the library has no variables, and touches no hardware.
 */
#ifndef EL_FAST_H
#define EL_FAST_H

#include "el_config.h"

#ifndef EDGELLM_FAST
#define EDGELLM_FAST 0
#endif

/* How many RAM regions hold copies of constants. */
#ifndef EL_COPY_MEMORIES
#define EL_COPY_MEMORIES 0u
#endif
#if EL_COPY_MEMORIES
#define EL_PLACED(stored, copied) copied
#else
#define EL_PLACED(stored, copied) stored
#endif

/* Matrices that stay in flash reach RAM a panel at a time: by DMA, or by a copy for prefill. */
#ifndef EL_STREAMS
#define EL_STREAMS 0
#endif
#ifndef EL_COPIES_PANELS
#define EL_COPIES_PANELS 0
#endif
#define EL_PAGES (EL_STREAMS || EL_COPIES_PANELS)

#ifndef EL_STARTS_CORE
#define EL_STARTS_CORE 0
#endif

/* Mark the functions and tables that every token uses. They go where el_routine.h's loops go. */
#if defined(EL_HOT_STEPS) && defined(EL_CODE_IN_PICO_RAM)
#define EL_HOT_SECTION ".time_critical"
#elif defined(EL_HOT_STEPS) && defined(EL_CODE_IN_RAM)
#define EL_HOT_SECTION ".ramfunc"
#endif
#ifdef EL_HOT_SECTION
#define EL_HOT __attribute__((section(EL_HOT_SECTION ".el_code")))
#define EL_HOT_TABLE __attribute__((section(EL_HOT_SECTION ".el_tables")))
#else
#define EL_HOT
#define EL_HOT_TABLE
#endif

/* An export for a board with two cores can split the small steps of a single token. */
#ifndef EL_SPLITS_ROWS
#define EL_SPLITS_ROWS 0
#endif

#endif
