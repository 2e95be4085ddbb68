/* SPDX-License-Identifier: MIT */
#include "startup.h"

#include "port.h"

#define VTOR (*(volatile uint32_t *)0xE000ED08u)
#define CFSR (*(volatile uint32_t *)0xE000ED28u)
#define CPACR (*(volatile uint32_t *)0xE000ED88u)
#define CPACR_FPU_AND_HELIUM 0x00F00000u

#define STACK_PAINT 0xC5ACCE55u
#define STACKED_LR 5
#define STACKED_PC 6

/* From the linker script. */
extern uint32_t image_stack_start[], image_stack_end[];
extern uint32_t image_data_start[], image_data_end[], image_bss_start[], image_bss_end[];
extern const uint32_t image_data_load[];

void reset_handler(void);
void fault_entered(const uint32_t *stacked);
uint32_t firmware_stack_used(void);

__attribute__((weak)) void port_early_init(void)
{
}

__attribute__((weak)) void port_start_failed(void)
{
}

__attribute__((weak)) int port_is_second_core(void)
{
    return 0;
}

__attribute__((weak)) void systick_handler(void)
{
    fault_handler();
}

IN_SECTION(".vectors.core") static const struct {
    uint32_t *stack;
    interrupt_vector handlers[15];
} vectors = {image_stack_end,
    {reset_handler, fault_handler, fault_handler, fault_handler, fault_handler, fault_handler,
        fault_handler, 0, 0, 0, fault_handler, fault_handler, 0, fault_handler, systick_handler}};

/* Apart from reset_handler, so that no vector instruction can run before they are enabled. */
__attribute__((noinline)) static void prepare_memory(void)
{
    const uint32_t *source = image_data_load;
    uint32_t *stack_pointer;
    for (uint32_t *word = image_data_start; word < image_data_end; word++) {
        *word = *source++;
    }
    for (uint32_t *word = image_bss_start; word < image_bss_end; word++) {
        *word = 0u;
    }
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer) : : "memory");
    for (volatile uint32_t *word = image_stack_start; word < stack_pointer; word++) {
        *word = STACK_PAINT;
    }
}

void reset_handler(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= CPACR_FPU_AND_HELIUM;
#endif
    VTOR = (uint32_t)(uintptr_t)&vectors; /* a boot loader may have left its own */
    __asm__ volatile("dsb\n isb" ::: "memory");
    port_early_init();
    prepare_memory();
    port_init();
    firmware_main();
}

uint32_t firmware_stack_used(void)
{
    const uint32_t *word = image_stack_start;
    while (word < image_stack_end && *word == STACK_PAINT) {
        word++;
    }
    return (uint32_t)((uintptr_t)image_stack_end - (uintptr_t)word);
}

/* The stack may be what failed, so the report runs on a fresh one. */
__attribute__((naked)) void fault_handler(void)
{
    __asm__ volatile("mov r0, sp\n"
                     "ldr r1, =image_stack_end\n"
                     "mov sp, r1\n"
                     "bl fault_entered\n"
                     ".ltorg");
}

__attribute__((used)) void fault_entered(const uint32_t *stacked)
{
    /* Not on the fresh stack, where it could cover what the core saved. */
    static fault_record fault;
    fault.stack_overflowed =
        !port_is_second_core() && (stacked < image_stack_start || stacked >= image_stack_end);
    if (!fault.stack_overflowed) {
        fault.pc = stacked[STACKED_PC];
        fault.lr = stacked[STACKED_LR];
    }
    __asm__ volatile("mrs %0, ipsr" : "=r"(fault.exception));
#if __ARM_ARCH_ISA_THUMB == 2
    fault.status = CFSR;
#endif
    firmware_fault(&fault);
}
