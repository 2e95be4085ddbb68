/* SPDX-License-Identifier: MIT */
/* The second core of an RP2040 or RP2350. It sleeps until a word in its FIFO brings half a step. */
#ifndef EL_RP2_CORE_H
#define EL_RP2_CORE_H

#include "el_fast.h"
#include "el_rp2.h"

#if EL_STARTS_CORE
#define EL_FIFO_STATUS EL_REGISTER(0xD0000050u)
#define EL_FIFO_WRITE EL_REGISTER(0xD0000054u)
#define EL_FIFO_READ EL_REGISTER(0xD0000058u)
#define EL_FIFO_HAS_WORD 1u
#define EL_VTOR EL_REGISTER(0xE000ED08u)
#define EL_CPACR EL_REGISTER(0xE000ED88u)

typedef struct {
    edgellm_task task;
    void *job;
    uint32_t first, end;
} el_half;

static uint64_t el_core_stack[EL_CORE_STACK_BYTES / 8u];
static int el_core_runs;

/* At most one word is ever on its way, so there is always room. */
__attribute__((always_inline)) static inline void el_send(uint32_t word)
{
    EL_BARRIER();
    EL_FIFO_WRITE = word;
    __asm__ volatile("sev");
}

__attribute__((always_inline)) static inline uint32_t el_receive(void)
{
    while (!(EL_FIFO_STATUS & EL_FIFO_HAS_WORD)) {
        __asm__ volatile("wfe");
    }
    const uint32_t word = EL_FIFO_READ;
    EL_BARRIER();
    return word;
}

EL_HOT __attribute__((noinline)) static void el_serve_halves(void)
{
    for (;;) {
        const el_half *half = (const el_half *)(uintptr_t)el_receive();
        half->task(half->job, half->first, half->end);
        el_send(0);
    }
}

static void el_core_main(void)
{
#ifdef __ARM_FP
    EL_CPACR |= 0x00F00000u; /* a compiler may move integers through the floating-point registers */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    el_serve_halves();
}

static inline void el_on_both_cores(edgellm_task task, void *job, uint32_t count)
{
    const el_half half = {task, job, count - count / 2u, count};
    el_send((uint32_t)(uintptr_t)&half);
    task(job, 0, half.first);
    (void)el_receive();
}

static int el_core_answers(uint32_t word)
{
    return el_await(&EL_FIFO_STATUS, EL_FIFO_HAS_WORD, EL_FIFO_HAS_WORD) && EL_FIFO_READ == word;
}

/* A debugger's reset may have left the core running, so it restarts first. Its boot ROM then sends
 * a zero, and echoes each word of the launch. Every wait has a limit. */
static int el_start_core(void)
{
    const uint32_t launch[] = {0, 0, 1, EL_VTOR,
        (uint32_t)(uintptr_t)(el_core_stack + EL_CORE_STACK_BYTES / 8u),
        (uint32_t)(uintptr_t)el_core_main};
    if (el_core_runs) {
        return EDGELLM_OK;
    }
    EL_REGISTER(EL_POWER_OFF + EL_SET_BITS) = EL_POWER_OF_CORE_1;
    int answers = el_await(&EL_REGISTER(EL_POWER_OFF), EL_POWER_OF_CORE_1, EL_POWER_OF_CORE_1);
    for (uint32_t stale = 0; stale < 8u && (EL_FIFO_STATUS & EL_FIFO_HAS_WORD); stale++) {
        (void)EL_FIFO_READ;
    }
    EL_REGISTER(EL_POWER_OFF + EL_CLEAR_BITS) = EL_POWER_OF_CORE_1;
    answers = answers && el_core_answers(0);
    for (uint32_t i = 0; answers && i < sizeof launch / sizeof launch[0]; i++) {
        el_send(launch[i]);
        answers = el_core_answers(launch[i]);
    }
    el_core_runs = answers;
    return answers ? EDGELLM_OK : EDGELLM_ERROR_CORE;
}
#endif

#endif
