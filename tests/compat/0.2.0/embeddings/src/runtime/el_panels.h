/* SPDX-License-Identifier: MIT */
/* Turns a routine for one token into the matrix kernel of el_matrix.h.
 *
 * Several tokens take the matrix in panels of a few tiles. A panel is copied to the stack, so that
 * slow flash is read once for them all. Tiles too large for that are read in place, one at a time,
 * unless el_paging.h has brought them to RAM.
 */
#ifndef EL_PANELS_H
#define EL_PANELS_H

#include "el_matrix.h"
#include "el_routine.h"

#ifdef EL_PANEL_IN_PLACE
#define EL_PANEL_WORDS 1024u /* the smallest data cache */
#else
#define EL_PANEL_WORDS 416u /* an int4 tile of 4 rows and 768 columns */
#endif

#if EDGELLM_FAST
#define EL_IS_IN_RAM(matmul) ((matmul)->in_ram)
#else
#define EL_IS_IN_RAM(matmul) 0
#endif

/* Fills `out` up to `out_end` from successive tiles. The token's prepared groups end at `x_end`. */
typedef void el_tiles_routine(const void *tiles, const void *x, int32_t *out, const void *x_end,
    const int32_t *out_end);

typedef struct {
    el_tiles_routine *routine;
    uint32_t rows;
    uint32_t group_bytes, prepared_bytes; /* of one group: in a tile, and in the token */
} el_tiling;

EL_ROUTINE(void, el_copy_words, (const void *from, uint32_t *to, uint32_t count),
    "   push {r4-r7, lr}\n"
    EL_EACH("r2", 10, ".rept 2\n ldm r0!, {r3-r7}\n stm r1!, {r3-r7}\n .endr\n",
                      "ldm r0!, {r3}\n stm r1!, {r3}\n")
    "   pop {r4-r7, pc}\n")

EL_HOT __attribute__((noinline, unused)) static void el_multiply_panels(const el_matmul *p,
    const el_tiling *tiling)
{
#ifndef EL_PANEL_IN_PLACE
    uint32_t copy[EL_PANEL_WORDS];
#endif
    const uint32_t tile_words = (p->groups * tiling->group_bytes + 2u * tiling->rows) / 4u;
    const uint32_t room = EL_PANEL_WORDS / tile_words, x_bytes = p->groups * tiling->prepared_bytes;
    for (uint32_t tile = 0; tile < p->n_tiles;) {
        const uint32_t count = room ? el_least(room, p->n_tiles - tile) : 1u;
        const void *panel = p->tiles + (size_t)tile * tile_words * 4u;
        const uint8_t *x = (const uint8_t *)p->prepared;
        int32_t *out = p->out + tile * tiling->rows;
#ifndef EL_PANEL_IN_PLACE
        if (room && !EL_IS_IN_RAM(p)) {
            el_copy_words(panel, copy, count * tile_words);
            panel = copy;
        }
#endif
        for (uint32_t token = 0; token < p->n_tokens; token++) {
            tiling->routine(panel, x, out, x + x_bytes, out + count * tiling->rows);
            x += p->x_stride;
            out += p->out_stride;
        }
        tile += count;
    }
}

static inline void el_multiply_tiles(const el_matmul *p, const el_tiling *tiling)
{
    if (p->n_tokens > 1u) {
        el_multiply_panels(p, tiling);
        return;
    }
    tiling->routine(p->tiles, p->prepared, p->out,
        (const uint8_t *)p->prepared + p->groups * tiling->prepared_bytes,
        p->out + p->n_tiles * tiling->rows);
}

#endif
