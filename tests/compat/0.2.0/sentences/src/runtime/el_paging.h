/* SPDX-License-Identifier: MIT */
/* Brings a matrix that stays in flash to RAM, a panel of a few tiles at a time.
 *
 * With a stream there are two buffers: the next panel, of this matrix or the next, arrives while
 * the cores work on this one. Without, a copy serves prefill, which then reads flash only once.
 */
#ifndef EL_PAGING_H
#define EL_PAGING_H

#include "el_multiply.h"

#if EL_PAGES
static struct {
    uint32_t words[1 + EL_STREAMS][EL_PANEL_BYTES / 4u];
    const uint8_t *from[1 + EL_STREAMS];
    uint32_t current;
} el_pages;

static inline void el_fetch_panel(uint32_t buffer, const uint8_t *from, uint32_t bytes)
{
    el_pages.from[buffer] = from;
#if EL_STREAMS
    el_start_stream(from, el_pages.words[buffer], bytes / 4u);
#else
    el_copy_words(from, el_pages.words[buffer], bytes / 4u);
#endif
}

/* Points the pass at the panel that holds the tile. Returns how many of `wanted` tiles it has. */
EL_HOT static uint32_t el_page_in(el_pass *pass, const el_matrix *matrix, uint32_t tile,
    uint32_t wanted)
{
    const el_panels *panels = &matrix->panels;
#if EL_STREAMS
    if (!panels->each || !el_can_stream(pass->memory[EL_WEIGHTS])) {
#else
    if (!panels->each || pass->end_row - pass->first_row == 1u) {
#endif
        return wanted;
    }
    const uint32_t first = el_quotient(tile, panels->each) * panels->each;
    const uint32_t end = el_least(first + panels->each, panels->tiles);
    const uint32_t bytes = (end - first) * matrix->tile_bytes;
    const uint8_t *from = (const uint8_t *)el_constant(pass, matrix->tiles);
    from += (size_t)first * matrix->tile_bytes;
    if (el_pages.from[el_pages.current] != from) {
        const uint32_t buffer = el_pages.current ^= (uint32_t)EL_STREAMS;
        if (el_pages.from[buffer] != from) {
            el_fetch_panel(buffer, from, bytes);
        }
#if EL_STREAMS /* starting one transfer waits for the last */
        if (end < panels->tiles) {
            el_fetch_panel(buffer ^ 1u, from + bytes,
                el_least(panels->tiles - end, panels->each) * matrix->tile_bytes);
        } else {
            el_fetch_panel(buffer ^ 1u, (const uint8_t *)el_constant(pass, panels->next),
                panels->next_bytes);
        }
#endif
    }
    pass->panel = (const uint8_t *)el_pages.words[el_pages.current];
    pass->panel_tile = first;
    return el_least(wanted, end - tile);
}

static inline void el_page_out(el_pass *pass)
{
    pass->panel = NULL;
}
#else
#define el_page_in(pass, matrix, tile, wanted) (wanted)
#define el_page_out(pass) (void)0
#endif

/* No transfer outlives a call into the library, since the application may then write to flash. */
static inline void el_end_paging(void)
{
#if EL_STREAMS
    el_await_stream();
#endif
}

static inline void el_start_paging(void)
{
#if EL_STREAMS
    el_open_stream();
#endif
#if EL_PAGES
    el_pages.from[0] = el_pages.from[EL_STREAMS] = NULL;
#endif
}

#endif
