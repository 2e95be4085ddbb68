/* Does what others timed on a Pico 2. Each case reads the counter before and after. */
#include <arm_acle.h>
#include <string.h>

#include "el_rp2_core.h"
#include "el_rp2_stream.h"
#include "harness.h"
#include "port.h"

#define IN_RAM __attribute__((section(".ramfunc"), noinline))
#define SIDE 256u
#define BLOCK_ROWS 8u
#define ROW_WORDS (SIDE / 4u)
#define BLOCK_WORDS (BLOCK_ROWS * ROW_WORDS)
#define STORE_WORDS (256u * 1024u / 4u)
#define LINE_WORDS 2u

static const uint32_t in_flash[STORE_WORDS] __attribute__((aligned(8))) = {1};
static uint32_t in_ram[STORE_WORDS], blocks[2][BLOCK_WORDS];
int16_t input[SIDE];
int32_t output[SIDE];

/* Plain C with the DSP intrinsics: four int8 weights at a time, against int16 values. */
IN_RAM static void multiply(const uint32_t *weights, int32_t *out, uint32_t rows)
{
    for (uint32_t row = 0; row < rows; row++, weights += ROW_WORDS) {
        int32_t sum = 0;
        for (uint32_t word = 0; word < ROW_WORDS; word++) {
            int32_t pairs[2];
            memcpy(&pairs[0], &input[4u * word], 4);
            memcpy(&pairs[1], &input[4u * word + 2u], 4);
            sum = __smlad(__sxtb16((int32_t)weights[word]), pairs[0], sum);
            const uint32_t turned = weights[word] >> 8 | weights[word] << 24;
            sum = __smlad(__sxtb16((int32_t)turned), pairs[1], sum);
        }
        out[row] = sum;
    }
}

IN_RAM static void multiply_streamed(void)
{
    el_start_stream(in_flash, blocks[0], BLOCK_WORDS);
    for (uint32_t block = 0; block < SIDE / BLOCK_ROWS; block++) {
        if (block + 1u < SIDE / BLOCK_ROWS) {
            el_start_stream(in_flash + (block + 1u) * BLOCK_WORDS, blocks[~block & 1u],
                BLOCK_WORDS);
        } else {
            el_await_stream();
        }
        multiply(blocks[block & 1u], output + block * BLOCK_ROWS, BLOCK_ROWS);
    }
}

/* Stands in for a model: it reads each line once, and works for a while after each. */
typedef struct {
    uint32_t lines, streams, cores, pause; /* several streams are read by turns */
    const volatile uint32_t *from;
} reading;

IN_RAM static void read_lines(void *job, uint32_t first, uint32_t end)
{
    const reading r = *(const reading *)job;
    const uint32_t each = r.lines / r.streams / r.cores;
    for (uint32_t line = first * each; line < end * each; line++) {
        for (uint32_t stream = 0; stream < r.streams; stream++) {
            uint32_t pause = r.pause;
            (void)r.from[(stream * each * r.cores + line) * LINE_WORDS];
            __asm__ volatile("1: subs %0, #1\n bne 1b" : "+l"(pause) : : "cc");
        }
    }
}

static void time_reading(reading r, const uint32_t *from)
{
    reading flush = {4096, 1, 1, 1, in_flash + STORE_WORDS - 4096u * LINE_WORDS};
    read_lines(&flush, 0, 1);
    r.from = from;
    (void)port_ticks();
    if (r.cores == 2u) {
        el_on_both_cores(read_lines, &r, 2);
    } else {
        read_lines(&r, 0, 1);
    }
    (void)port_ticks();
}

#define TIMED(call) ((void)port_ticks(), call, (void)port_ticks())

int main(void)
{
    static const reading readings[] = {READINGS};
    el_open_stream();
    if (el_start_core() != EDGELLM_OK) {
        return 1;
    }
    TIMED(multiply(in_ram, output, SIDE));
    TIMED(multiply(in_flash, output, SIDE));
    TIMED(multiply_streamed());
    for (uint32_t i = 0; i < sizeof readings / sizeof readings[0]; i++) {
        time_reading(readings[i], in_ram);
        time_reading(readings[i], in_flash);
    }
    return 0;
}
