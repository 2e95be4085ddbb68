/* SPDX-License-Identifier: MIT */
/* A kernel set may define EL_SWEEP_BLOCKS here, with functions that take several whole blocks and
 * heads at once, as vector/el_sweep.h does. */
