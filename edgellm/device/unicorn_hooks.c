/* SPDX-License-Identifier: MIT */
/* Counts instructions, which is too much work for Python. unicorn_machine.py loads this,
 * and mirrors the types. */
#include <stdint.h>

#define MAX_REGIONS 16
#define CACHE_SIZE 65536u
#define CUT_SHORT 1u

typedef struct {
    const uint16_t *memory;
    uint32_t origin, size;
} region;

typedef struct {
    uint32_t address;
    uint16_t size, instructions;
} block;

typedef struct {
    uint64_t *instructions; /* in a page that the firmware reads */
    int (*stop)(void *engine);
    uint64_t blocks_left; /* 0: no limit. The core stops when this is down to CUT_SHORT */
    region regions[MAX_REGIONS];
    block cache[CACHE_SIZE];
} hook_state;

static uint16_t count_thumb(const hook_state *state, uint32_t address, uint32_t size)
{
    uint16_t count = 0;
    for (const region *in = state->regions; in < state->regions + MAX_REGIONS; in++) {
        if (address - in->origin < in->size) {
            const uint16_t *code = in->memory + (address - in->origin) / 2u;
            /* A first halfword from 0xE800 up starts a 32-bit instruction. */
            for (uint32_t i = 0; i < size / 2u; i += code[i] >= 0xE800u ? 2u : 1u) {
                count++;
            }
        }
    }
    return count;
}

void on_block(void *engine, uint64_t address, uint32_t size, hook_state *state);
void on_block(void *engine, uint64_t address, uint32_t size, hook_state *state)
{
    block *known = &state->cache[(address / 2u) % CACHE_SIZE];
    if (state->blocks_left > CUT_SHORT) {
        state->blocks_left--;
    }
    if (state->blocks_left == CUT_SHORT) {
        state->stop(engine); /* before the block has run */
        return;
    }
    if (known->address != address || known->size != size) {
        known->address = (uint32_t)address;
        known->size = (uint16_t)size;
        known->instructions = count_thumb(state, known->address, size);
    }
    *state->instructions += known->instructions;
}
