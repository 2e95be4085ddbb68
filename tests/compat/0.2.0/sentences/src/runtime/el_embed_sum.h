/* SPDX-License-Identifier: MIT */
/* EmbedSum: the sum of a word's rows of a matrix. The pass has `features` tokens for each word. */
#ifndef EL_EMBED_SUM_H
#define EL_EMBED_SUM_H

#include "el_format.h"
#include "el_step.h"

#define EL_NO_FEATURE UINT32_MAX /* ends a word that has fewer */

typedef struct {
    el_output out;
    el_address matrix;
    const el_tile_order *order;
    uint32_t tile_bytes;
    int32_t exponent;
    el_count format, features;
} el_embed_sum_params;

EL_HOT static void el_add_feature(const el_embed_sum_params *p, const el_pass *pass, uint32_t id,
    int32_t *out)
{
    const uint32_t format = EL_USES(WIDE_EMBEDDING) ? p->format : (uint32_t)EL_FORMAT_INT4;
    const uint32_t tile_rows = p->order->tile_rows, r = id % tile_rows, start = p->order->rows[r];
    const uint16_t *columns = p->order->columns;
    const uint8_t *group = (const uint8_t *)el_constant(pass, p->matrix);
    group += (size_t)(id / tile_rows) * p->tile_bytes;
    const int32_t scale = ((const int16_t *)(const void *)(group + p->tile_bytes) - tile_rows)[r];
    for (uint32_t done = 0; done < p->out.width; done += EL_GROUP) {
        const uint32_t count = el_least(p->out.width - done, EL_GROUP);
        const uint8_t *sub_scales = group + tile_rows * el_value_bytes(format);
        const int32_t factor = scale * (el_has_sub_scales(format) ? (int8_t)sub_scales[r] : 1);
        for (uint32_t c = 0; c < count; c++) {
            *out++ += el_value_at(format, group, start + columns[c], tile_rows) * factor;
        }
        group += tile_rows * el_group_bytes(format);
    }
}

EL_HOT static void el_embed_sum_run(const void *params, const el_pass *pass, uint32_t first,
    uint32_t end)
{
    const el_embed_sum_params *p = (const el_embed_sum_params *)params;
    for (uint32_t row = first; row < end; row++) {
        const uint32_t *ids = pass->tokens + (size_t)row * p->features;
        int32_t *out = el_row(pass, &p->out.view, row);
        out[0] = el_exponent(pass, p->exponent);
        for (uint32_t i = 0; i < p->out.width; i++) {
            out[EL_HEADER + i] = 0;
        }
        for (uint32_t i = 0; i < p->features && ids[i] != EL_NO_FEATURE; i++) {
            el_add_feature(p, pass, ids[i], out + EL_HEADER);
        }
    }
}

EL_HOT_TABLE static const el_op el_embed_sum = {el_embed_sum_run, NULL, el_trace_row, 0};

#endif
