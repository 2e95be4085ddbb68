/* SPDX-License-Identifier: MIT */
/* Where a row stands in its sequence, which under packed scoring is not where it is stored. */
#ifndef EL_PLACE_H
#define EL_PLACE_H

#include "el_step.h"

typedef struct {
    uint32_t position;
    /* Under the causal mask, a question's positions from `state_end` on are stored `skip` later. */
    uint32_t state_end, skip;
    /* Under the set mask, the row reads the state and these rows. Otherwise `set_end` is 0. */
    uint32_t set_first, set_end;
} el_place;

static inline el_place el_place_of(const el_pass *pass, uint32_t row)
{
    el_place place = {pass->cursor + row, 0, 0, 0, 0};
    if (EL_USES(SCORING) && pass->packed) {
        const uint32_t *length = pass->packed->lengths;
        uint32_t start = 0;
        place.state_end = *length;
        while (row >= start + *length) {
            start += *length++;
        }
        if (pass->packed->mask == EDGELLM_MASK_SET) {
            place.set_first = start;
            place.set_end = row < place.state_end ? pass->end_row : start + *length;
        } else if (row >= place.state_end) {
            place.skip = start - place.state_end;
            place.position -= place.skip;
        }
    }
    return place;
}

/* Where an earlier position of the same sequence is stored. */
static inline uint32_t el_stored(const el_place *place, uint32_t position)
{
    return EL_USES(SCORING) && position >= place->state_end ? position + place->skip : position;
}

#endif
