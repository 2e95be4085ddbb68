/* SPDX-License-Identifier: MIT */
#ifndef EL_ROTATION_H
#define EL_ROTATION_H

#include "el_math.h"

#define EL_ROTATION_PAIRS 16u

/* Pair i of a head is x[i * pitch] and x[i * pitch + partner]. The pitch is 1, or 2 with a
 * partner of 1. Heads are `dim` apart. */
typedef struct {
    int32_t cos[EL_ROTATION_PAIRS], sin[EL_ROTATION_PAIRS]; /* signed 16-bit values */
    uint32_t pairs, pitch, partner, dim, n_heads;
} el_rotation;

#endif
