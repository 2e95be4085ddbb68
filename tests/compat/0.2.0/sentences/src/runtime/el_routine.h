/* SPDX-License-Identifier: MIT */
/* Functions written in assembly, for every Cortex-M.
 *
 * To the compiler each is only a declaration, so no flag can add code to it, and a caller assumes
 * no more than the procedure call standard promises. They hold no constants, so they run from
 * execute-only memory. Their parameters are scalars.
 */
#ifndef EL_ROUTINE_H
#define EL_ROUTINE_H

#if !defined(__GNUC__) || !defined(__ARM_ARCH_PROFILE) || __ARM_ARCH_PROFILE != 'M'
#error "These kernels need GCC or clang, and a Cortex-M. Export again with --portable."
#endif

#include "el_fast.h"
#include "el_reserved.h"

/* Link-time optimisation may put a routine and its caller in different objects. So its symbol is
 * global, and starts with the model's name. */
#ifndef EL_MODEL_NAME
#define EL_MODEL_NAME "edgellm"
#endif
#define EL_SYMBOL(name) EL_MODEL_NAME "_" #name

/* Define EL_FAST_SECTION as a section's name in quotes to run the inner loops from RAM. */
#if defined(EL_FAST_SECTION)
#define EL_SECTION(symbol) EL_FAST_SECTION
#elif defined(EL_CODE_IN_PICO_RAM) /* as the Pico SDK's linker scripts name it */
#define EL_SECTION(symbol) ".time_critical." symbol
#elif defined(EL_CODE_IN_RAM)
#define EL_SECTION(symbol) ".ramfunc"
#else
#define EL_SECTION(symbol) ".text." symbol
#endif

/* Under -mbranch-protection=bti, a branch through any register but lr must land on a BTI. */
#ifdef __ARM_FEATURE_BTI_DEFAULT
#define EL_LANDING ".inst.w 0xF3AF800F\n"
#define EL_LANDING_BYTES "4"
#define EL_RETURN_TO_R12 "mov lr, r12\n bx lr\n"
#else
#define EL_LANDING ""
#define EL_LANDING_BYTES "0"
#define EL_RETURN_TO_R12 "bx r12\n"
#endif

/* Under -fsanitize=kcfi, a call through a pointer checks the word before the routine. clang defines
 * the symbol for each routine whose address is taken. */
#if defined(__has_feature)
#if __has_feature(cfi_icall_sanitizer) /* its jump tables to declared functions are not Thumb */
#error "Build these kernels without -fsanitize=cfi-icall, or export with --portable."
#elif __has_feature(kcfi)
#define EL_TYPE_WORD(symbol) ".weak __kcfi_typeid_" symbol "\n .word __kcfi_typeid_" symbol "\n"
#endif
#endif
#ifndef EL_TYPE_WORD
#define EL_TYPE_WORD(symbol) ""
#endif

/* The group keeps routines apart where their sections share a name, so that the linker can drop
 * those that a model does not call. */
#define EL_ASSEMBLE(symbol, code)                                                                  \
    __asm__(".pushsection " EL_SECTION(symbol) ",\"axG\",%progbits," symbol ",comdat\n"            \
            ".syntax unified\n .balign 4\n" EL_TYPE_WORD(symbol)                                   \
            ".globl " symbol "\n .hidden " symbol "\n .type " symbol ",%function\n"                \
            ".thumb_func\n" symbol ":\n" EL_LANDING code                                           \
            ".size " symbol ", . - " symbol "\n"                                                   \
            ".popsection")

/* The assembly is inside a function that nothing calls, and not at file scope, where clang's
 * link-time optimisation would forget which extensions the processor has. */
#define EL_ROUTINE(result, name, parameters, code)                                                 \
    extern result name parameters __asm__(EL_SYMBOL(name))                                         \
        __attribute__((visibility("hidden"), nothrow));                                            \
    EL_UNCALLED static void name##_assembly(void)                                                  \
    {                                                                                              \
        EL_ASSEMBLE(EL_SYMBOL(name), code);                                                        \
    }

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
