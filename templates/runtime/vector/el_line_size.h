/* SPDX-License-Identifier: MIT */
/* A line of the cache, as el_pairs.h lays it out. */
#ifndef EL_LINE_SIZE_H
#define EL_LINE_SIZE_H

#include "el_vector.h"

#define EL_LINE_SUMS 32u
#define EL_LINE_ENTRIES (2u * EL_LINE_SUMS)
#define EL_LINE_VECTORS EL_VECTORS_OF(EL_LINE_SUMS)

#endif
