/* SPDX-License-Identifier: MIT */
/* Embed: the row of a matrix that a token or its position names, times a scale. */
#ifndef EL_EMBED_H
#define EL_EMBED_H

#include "el_format.h"
#include "el_place.h"

typedef struct {
    el_output out;
    el_address matrix;
    const el_tile_order *order;
    uint32_t tile_bytes;
    int32_t scale, exponent;
    el_count format, by_position;
} el_embed_params;

static inline uint32_t el_embed_index(const el_embed_params *p, const el_pass *pass, uint32_t row)
{
    return EL_USES(POSITIONS) && p->by_position ? el_place_of(pass, row).position
                                                : pass->tokens[row];
}

EL_HOT static void el_embed_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_embed_params *p = (const el_embed_params *)params;
    const uint32_t format = EL_USES(WIDE_EMBEDDING) ? p->format : (uint32_t)EL_FORMAT_INT4;
    const uint32_t tile_rows = p->order->tile_rows, width = p->out.width;
    const uint16_t *columns = p->order->columns;
    for (uint32_t row = first; row < end; row++) {
        const uint32_t token = el_embed_index(p, pass, row), r = token % tile_rows;
        const uint32_t start = p->order->rows[r];
        const uint8_t *group = (const uint8_t *)el_constant(pass, p->matrix);
        group += (size_t)(token / tile_rows) * p->tile_bytes;
        const int16_t *scales = (const int16_t *)(const void *)(group + p->tile_bytes) - tile_rows;
        const int32_t row_factor = (scales[r] * p->scale) >> 10;
        int32_t *out = el_row(pass, &p->out.view, row);
        out[0] = el_exponent(pass, p->exponent);
        out += EL_HEADER;
        for (uint32_t done = 0; done < width; done += EL_GROUP) {
            const uint32_t count = el_least(width - done, EL_GROUP);
            const uint8_t *sub_scales = group + tile_rows * el_value_bytes(format);
            const int32_t factor =
                row_factor * (el_has_sub_scales(format) ? (int8_t)sub_scales[r] : 1);
            for (uint32_t c = 0; c < count; c++) {
                *out++ = el_value_at(format, group, start + columns[c], tile_rows) * factor;
            }
            group += tile_rows * el_group_bytes(format);
        }
    }
}

EL_HOT_TABLE static const el_op el_embed = {el_embed_run, NULL, el_trace_row, 0};

#endif
