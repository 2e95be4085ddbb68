/* Stands in for the VNNI and AVX-512 instructions of the x86 kernels, where there is only AVX2.
 * It goes before a source, with -include. Each instruction is one 32-bit lane of its operation in
 * Intel's manual, and is chosen by the mnemonic that the kernel gives the assembler. */
#include "el_instruction.h"

#define EL_TARGET_H
#define EL_TARGET "avx2"
#define EL_CPUID_7_EBX bit_AVX2
#define EL_CPUID_7_ECX 0u
#define EL_CPUID_7_1_EAX 0u
#define EL_SAVED_REGISTERS 0x06u

#ifndef MODEL_FIRST_BYTE
#define MODEL_FIRST_BYTE uint8_t
#endif

#define MODEL_BYTES(a, b, i) ((MODEL_FIRST_BYTE)((a) >> 8 * (i)) * (int8_t)((b) >> 8 * (i)))
#define MODEL_WORDS(a, b, i) ((uint32_t)((int16_t)((a) >> 16 * (i)) * (int16_t)((b) >> 16 * (i))))
#define MODEL_PAIR(a, b, i) (MODEL_BYTES(a, b, i) + MODEL_BYTES(a, b, i + 1))
#define MODEL_SATURATE(x) ((x) > 32767 ? 32767 : (x) < -32768 ? -32768 : (x))
#define MODEL_JOIN(low, high) ((uint16_t)(low) | (uint32_t)(high) << 16)

#define MODEL_vpaddd(a, b) ((a) + (b))
#define MODEL_vpaddw(a, b) MODEL_JOIN((a) + (b), ((a) >> 16) + ((b) >> 16))
#define MODEL_vpmullw(a, b) MODEL_JOIN(MODEL_WORDS(a, b, 0), MODEL_WORDS(a, b, 1))
#define MODEL_vpmaddwd(a, b) (MODEL_WORDS(a, b, 0) + MODEL_WORDS(a, b, 1))
#define MODEL_vpmaddubsw(a, b) \
    MODEL_JOIN(MODEL_SATURATE(MODEL_PAIR(a, b, 0)), MODEL_SATURATE(MODEL_PAIR(a, b, 2)))
#define MODEL_vpdpbusd(sum, a, b) ((sum) + (uint32_t)(MODEL_PAIR(a, b, 0) + MODEL_PAIR(a, b, 2)))
#define MODEL_vpdpwssd(sum, a, b) ((sum) + MODEL_WORDS(a, b, 0) + MODEL_WORDS(a, b, 1))
#define MODEL_vpmovsxbd(bytes, i) (int8_t)bytes[i]
#define MODEL_vpmovsxbw(bytes, i) MODEL_JOIN((int8_t)bytes[2u * i], (int8_t)bytes[2u * i + 1u])

#define MODEL_FUNCTION(declaration, lane) \
    static __attribute__((noinline, unused)) el_rows declaration \
    { \
        el_rows result = {0}; \
        for (uint32_t i = 0; i < EL_ROW_LANES; i++) { \
            result[i] = (int32_t)(lane); \
        } \
        return result; \
    }
#define MODEL_LANE(vector) ((uint32_t)vector[i])

#undef EL_ROWS_BINARY
#define EL_ROWS_BINARY(name, instruction) \
    MODEL_FUNCTION(name(el_rows a, el_rows b), MODEL_##instruction(MODEL_LANE(a), MODEL_LANE(b)))
#undef EL_ROWS_MULTIPLY_ADD
#define EL_ROWS_MULTIPLY_ADD(name, multiply, add) \
    MODEL_FUNCTION(name(el_rows sums, el_rows a, el_rows b), \
        MODEL_##add(MODEL_LANE(sums), MODEL_##multiply(MODEL_LANE(a), MODEL_LANE(b))))
#undef EL_ROWS_ACCUMULATE
#define EL_ROWS_ACCUMULATE(name, instruction) \
    MODEL_FUNCTION(name(el_rows sums, el_rows a, el_rows b), \
        MODEL_##instruction(MODEL_LANE(sums), MODEL_LANE(a), MODEL_LANE(b)))
#undef EL_ROWS_WIDEN
#define EL_ROWS_WIDEN(name, instruction, count) \
    MODEL_FUNCTION(name(const uint8_t *bytes), MODEL_##instruction(bytes, i))
