#include "harness.h"

#include "port.h"
#include "startup.h"

#define CCR (*(volatile uint32_t *)0xE000ED14u)
#define CCR_TRAP_UNALIGNED 0x8u

int main(void);

static uint64_t started, own_instructions;

void harness_write(const void *bytes, size_t count)
{
    port_write((const uint8_t *)bytes, count);
}

void harness_print(const char *text)
{
    for (; *text != '\0'; text++) {
        harness_write(text, 1u);
    }
}

void harness_print_number(int64_t value)
{
    char digits[20];
    size_t first = sizeof digits;
    uint64_t rest = value < 0 ? 0u - (uint64_t)value : (uint64_t)value;
    do {
        digits[--first] = (char)('0' + rest % 10u);
        rest /= 10u;
    } while (rest != 0u);
    harness_print(value < 0 ? "-" : "");
    harness_write(digits + first, sizeof digits - first);
}

void harness_read(void *bytes, size_t count)
{
    for (size_t i = 0; i < count;) {
        const int byte = port_read();
        if (byte >= 0) {
            ((uint8_t *)bytes)[i++] = (uint8_t)byte;
        }
    }
}

__attribute__((noinline)) void harness_start(void)
{
    started = port_ticks();
}

__attribute__((noinline)) uint64_t harness_stop(void)
{
    return port_ticks() - started - own_instructions;
}

/* The host stops the emulator when it has read this line. */
static void finish(const char *how, int64_t value, uint32_t status)
{
    harness_print("\n<harness ");
    harness_print(how);
    harness_print_number(value);
    harness_print(" ");
    harness_print_number(status);
    harness_print(">\n");
    for (;;) {
        (void)port_read();
    }
}

void firmware_main(void)
{
    uint8_t go;
    /* Output before the host has opened the port would be lost, and so may a byte that comes while
     * the UART starts. So the host sends zeros until one comes back, and then a one. */
    harness_read(&go, 1u);
    harness_write(&go, 1u);
    while (go == 0u) {
        harness_read(&go, 1u);
    }
#if defined(HARNESS_TRAP_UNALIGNED) && __ARM_ARCH_ISA_THUMB == 2
    CCR |= CCR_TRAP_UNALIGNED;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    harness_start();
    own_instructions = harness_stop();
    finish("exit ", main(), 0u);
}

void firmware_fault(const fault_record *fault)
{
    finish(fault->stack_overflowed ? "overflow " : "fault ", fault->pc, fault->status);
}
