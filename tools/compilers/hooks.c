/* SPDX-License-Identifier: MIT */
/* The entry, and what instrumented code calls. This file is never instrumented itself. */
#include "harness.h"

int run_models(void);

#ifdef __arm__
uintptr_t __stack_chk_guard = 0x5EED0A00u;

void __stack_chk_fail(void)
{
    __builtin_trap();
}

/* Under -pg, the caller has pushed its lr. */
__attribute__((naked)) void __gnu_mcount_nc(void)
{
    __asm__("push {r0, r1}\n mov r12, lr\n ldr r0, [sp, #8]\n mov lr, r0\n"
            "pop {r0, r1}\n add sp, #4\n bx r12");
}

void mcount(void)
{
}

/* These overwrite every register that a function may. */
#define SCRAMBLE                                                                                   \
    __asm__ volatile(".syntax unified\n .irp r, r0,r1,r2,r3\n movs \\r, #99\n .endr\n mov r12, r0" \
        : : : "r0", "r1", "r2", "r3", "r12", "cc")
#else
#include <stdio.h>

void harness_print(const char *text)
{
    fputs(text, stdout);
}

void harness_print_number(int64_t value)
{
    printf("%lld", (long long)value);
}

#define SCRAMBLE (void)0
#endif

#define HOOK(name)                                                                                 \
    void name(void)                                                                                \
    {                                                                                              \
        SCRAMBLE;                                                                                  \
    }

HOOK(__cyg_profile_func_enter)
HOOK(__cyg_profile_func_exit)
HOOK(__aeabi_unwind_cpp_pr0)
HOOK(__aeabi_unwind_cpp_pr1)
HOOK(__gcov_init)
HOOK(__gcov_exit)
HOOK(__gcov_merge_add)
HOOK(llvm_gcov_init)
HOOK(llvm_gcda_start_file)
HOOK(llvm_gcda_emit_function)
HOOK(llvm_gcda_emit_arcs)
HOOK(llvm_gcda_summary_info)
HOOK(llvm_gcda_end_file)

int main(void)
{
#ifdef __arm__ /* for -msingle-pic-base; the harness keeps nothing in r9 */
    __asm__ volatile("ldr r0, =image_got\n mov r9, r0" : : : "r0");
#endif
    return run_models();
}
