/* SPDX-License-Identifier: MIT */
/* Stops the build if a flag reserves one of r4 to r11.
 *
 * The routines borrow all of those and put them back. A caller cannot tell, but an interrupt
 * handler that expects its own value there can. No macro reports such a flag, so each compiler gets
 * a function that it cannot compile with one. Its error quotes the line that has the advice.
 *
 * Where no handler, debugger or scheduler relies on the register, define EL_BORROW_RESERVED.
 */
#ifndef EL_RESERVED_H
#define EL_RESERVED_H

/* For functions that nothing calls. A linker that collects unused sections drops them together. */
#define EL_UNCALLED __attribute__((used, noinline, section(".text.el_uncalled")))

#if defined(EL_BORROW_RESERVED)

#elif defined(__ARM_RWPI)
#error "-frwpi reserves r9, which is used here: export --portable, or define EL_BORROW_RESERVED"

#elif defined(__clang__) /* which can reserve only r9 */
__attribute__((always_inline, target("thumb"))) static inline void el_borrow(void)
{
}

EL_UNCALLED __attribute__((target("no-reserve-r9"))) static void el_check_registers(void)
{
    el_borrow(); /* -ffixed-r9: export with --portable, or define EL_BORROW_RESERVED */
}

#else
/* With the other registers taken away, each of these results needs one of r4 to r11. */
#define EL_FOUR(kind, of) kind(of##0), kind(of##1), kind(of##2), kind(of##3)
#define EL_BORROW(...)                                                                             \
    __asm__ volatile("" : __VA_ARGS__ : : "r0", "r1", "r2", "r3", "r12", "lr")

/* At -Os, GCC itself reserves r8 to r11 for Thumb-1, and under link-time optimisation it is the
 * link's level that counts. So there the function is compiled as Thumb-2. It has no instructions,
 * and the object keeps its architecture, which the linker chooses its veneers by. */
#define EL_AS(architecture)                                                                        \
    __attribute__((target("arch=" architecture), naked, no_stack_protector,                        \
        no_profile_instrument_function, zero_call_used_regs("skip")))
#define EL_BORROW_ALL EL_BORROW(EL_FOUR("=r", a), EL_FOUR("=r", b))

#if __ARM_ARCH_ISA_THUMB >= 2
#define EL_CHECKED_AS
#define EL_CHECK EL_BORROW_ALL
#elif __GNUC__ >= 11 && __ARM_ARCH == 6
#define EL_CHECKED_AS EL_AS("armv7-m")
#define EL_CHECK EL_BORROW_ALL; __asm__(".object_arch armv6s-m")
#elif __GNUC__ >= 11
#define EL_CHECKED_AS EL_AS("armv8-m.main")
#define EL_CHECK EL_BORROW_ALL; __asm__(".object_arch armv8-m.base")
#else /* this finds only r4 to r7, and the r9 of -msingle-pic-base */
#define EL_CHECKED_AS
#define EL_CHECK EL_BORROW(EL_FOUR("=l", a)); __asm__ volatile("" : : : "r9")
#endif

EL_UNCALLED EL_CHECKED_AS
__attribute__((no_instrument_function, optimize("O1", "omit-frame-pointer")))
static void el_check_registers(void)
{
    __attribute__((unused)) int a0, a1, a2, a3, b0, b1, b2, b3;
    EL_CHECK; /* -ffixed-rN or -msingle-pic-base: export --portable, or define EL_BORROW_RESERVED */
}
#endif

#endif
