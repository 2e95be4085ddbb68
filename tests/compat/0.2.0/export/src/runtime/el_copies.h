/* SPDX-License-Identifier: MIT */
/* The constants that the plan keeps in spare RAM. Every context of the model shares them. */
#ifndef EL_COPIES_H
#define EL_COPIES_H

#include "el_tables.h"

#if EL_COPY_MEMORIES
/* A linker script may send each section to its own region. Otherwise they are plain variables. */
#define EL_DEFINE_COPIES(index, bytes)                                                             \
    __attribute__((section(".bss.el_copies" #index), aligned(EDGELLM_ALIGNMENT))) static uint32_t  \
        el_copies_##index[(bytes) / 4u];
#define EL_POINT_AT_COPIES(index, bytes)                                                           \
    pass->memory[EL_COPIES(index)] = (uint8_t *)el_copies_##index;

EL_FOR_EACH_COPY_MEMORY(EL_DEFINE_COPIES)
#endif

static inline void el_find_copies(el_pass *pass)
{
    (void)pass;
#if EL_COPY_MEMORIES
    EL_FOR_EACH_COPY_MEMORY(EL_POINT_AT_COPIES)
#endif
}

/* Makes the copies if `write` is set. Returns nonzero if they then equal the weights. */
static inline int el_visit_copies(const el_pass *pass, int write)
{
    uint32_t differences = 0;
    (void)pass;
    (void)write;
#if EL_COPY_MEMORIES
    for (size_t i = 0; i < sizeof el_copied / sizeof el_copied[0]; i++) {
        const uint32_t *from = (const uint32_t *)el_memory(pass, el_copied[i].from);
        uint32_t *to = (uint32_t *)el_memory(pass, el_copied[i].to);
        for (uint32_t word = 0; word < el_copied[i].words; word++) {
            if (write) {
                to[word] = from[word];
            }
            differences |= to[word] ^ from[word];
        }
    }
#endif
    return !differences;
}

#endif
