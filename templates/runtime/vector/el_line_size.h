/* SPDX-License-Identifier: MIT */
/* A line of the cache, as el_pairs.h lays it out. */
#ifndef EL_LINE_SIZE_H
#define EL_LINE_SIZE_H

#include "el_vector.h"

#define EL_LINE_SUMS 32u
#define EL_LINE_ENTRIES (2u * EL_LINE_SUMS)
#define EL_LINE_VECTORS EL_VECTORS_OF(EL_LINE_SUMS)
#define EL_MOST_HEADS 3u /* that share the loading of a line */

/* Some lines, and for each head a pair of factors to a line. */
typedef struct {
    const uint8_t *first;
    size_t count;
    const int16_t *factors;
    size_t head_stride;
    uintptr_t later; /* as many bytes are fetched from here, which need not be a valid address */
} el_lines;

#endif
