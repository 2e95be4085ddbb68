/* SPDX-License-Identifier: MIT */
/* Functions written in assembly, for every Cortex-M.
 *
 * They are naked and follow the procedure call standard, so they may use every register at any
 * optimisation level. Some borrow r9 and r11 and put them back: an interrupt handler must not
 * rely on r9 as a static base. Parameters are scalars, because GCC spills a structure even here.
 */
#ifndef EL_ROUTINE_H
#define EL_ROUTINE_H

#if !defined(__GNUC__) || !defined(__ARM_ARCH_PROFILE) || __ARM_ARCH_PROFILE != 'M'
#error "These kernels need GCC or clang, and a Cortex-M. Export again with --portable."
#endif

/* Define EL_FAST_SECTION as a section's name in quotes to run the inner loops from RAM. */
#if defined(EL_CODE_IN_RAM) && !defined(EL_FAST_SECTION)
#define EL_FAST_SECTION ".ramfunc"
#endif
#ifdef EL_FAST_SECTION
#define EL_PLACED __attribute__((section(EL_FAST_SECTION)))
#else
#define EL_PLACED
#endif

#define EL_ROUTINE(declaration, code)                                                              \
    _Pragma("GCC diagnostic push")                                                                 \
    _Pragma("GCC diagnostic ignored \"-Wunused-parameter\"")                                       \
    __attribute__((naked, noinline, unused)) EL_PLACED static declaration                          \
    {                                                                                              \
        __asm__(".syntax unified\n" code);                                                         \
    }                                                                                              \
    _Pragma("GCC diagnostic pop")

/* Runs `many` for each `width` of the items that a register counts, and `one` for each of the rest.
 * It takes the labels 1 to 4. */
#define EL_EACH(count, width, many, one)                                                           \
    "   subs " count ", #" #width "\n"                                                             \
    "   blo 2f\n"                                                                                  \
    "1:\n" many                                                                                    \
    "   subs " count ", #" #width "\n"                                                             \
    "   bhs 1b\n"                                                                                  \
    "2: adds " count ", #" #width "\n"                                                             \
    "   beq 4f\n"                                                                                  \
    "3:\n" one                                                                                     \
    "   subs " count ", #1\n"                                                                      \
    "   bne 3b\n"                                                                                  \
    "4:\n"

/* The same where one piece of code, repeated, serves for both. */
#define EL_UNROLLED(count, width, one)                                                             \
    EL_EACH(count, width, ".rept " #width "\n" one ".endr\n", one)

/* Raises `best` to a register's value. That is rare, so EL_RAISED does it, after the return.
 * `label` is a number from 5 up. */
#define EL_RAISE(best, value, label)                                                               \
    "   cmp " best ", " value "\n"                                                                 \
    "   blt 1" label "f\n"                                                                         \
    "2" label ":\n"
#define EL_RAISED(best, value, label)                                                              \
    "1" label ": mov " best ", " value "\n"                                                        \
    "   b 2" label "b\n"

#endif
