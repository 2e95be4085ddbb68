/* SPDX-License-Identifier: MIT */
/* The firmware of a microcontroller: the weights are in flash, and the linker places the arenas. */
#include "frame.h"
#include "port.h"
#include "protocol.h"
#include "served_model.h"
#include "server.h"
#include "startup.h"

#define DEFINE_ARENA(index) \
    __attribute__((section(".bss.arena" #index), aligned(EDGELLM_ALIGNMENT))) static uint8_t \
        arena_##index[MODEL_CONSTANT(ARENA_##index##_SIZE)];
#define DESCRIBE_ARENA(index) {arena_##index, sizeof arena_##index},

FOR_EACH_ARENA(DEFINE_ARENA)

void firmware_main(void)
{
    static const edgellm_arena arenas[] = {FOR_EACH_ARENA(DESCRIBE_ARENA)};
    if (server_start(MODEL(weights), MODEL_CONSTANT(WEIGHTS_SIZE), arenas) != EDGELLM_OK) {
        port_start_failed();
    }
    for (;;) {
        const int byte = port_read();
        if (byte >= 0) {
            server_receive((uint8_t)byte);
        }
    }
}

/* No interrupt can bring a request now, so the report repeats until the board is reset. */
void firmware_fault(const fault_record *fault)
{
    const frame_header header = {KIND_FAULT, 0u, 0u, 0u, 0u};
    uint8_t wire[sizeof *fault + FRAME_OVERHEAD];
    size_t size;
    frame_put32(FRAME_DATA(wire), fault->pc);
    frame_put32(FRAME_DATA(wire) + 4, fault->lr);
    frame_put32(FRAME_DATA(wire) + 8, fault->exception);
    frame_put32(FRAME_DATA(wire) + 12, fault->status);
    frame_put32(FRAME_DATA(wire) + 16, fault->stack_overflowed);
    size = frame_seal(wire, &header, sizeof *fault);
    for (;;) {
        port_write(wire, size);
        for (volatile uint32_t pause = BOARD_CLOCK_HZ / 32u; pause > 0u; pause = pause - 1u) {
        }
    }
}
