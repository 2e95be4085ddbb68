/* SPDX-License-Identifier: MIT */
/* The multiplication of int4 and int5, around an instruction set's el_nibble_tile.h. That file
 * unpacks a group once for a batch of tokens, and the two types differ in little else. */
#ifndef EL_NIBBLES_H
#define EL_NIBBLES_H

#include "el_nibble_tile.h"

EL_INLINE void el_multiply_nibbles(const el_matmul *p, uint32_t bits, void (*run)(const el_batch *))
{
    el_multiply_tiles(p, bits, 0, EL_NIBBLE_BATCH(bits), run);
}

#endif
