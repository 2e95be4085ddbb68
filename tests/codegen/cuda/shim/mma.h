/* mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32, with zeros for C.
 *
 * The places are those of "Matrix Fragments for mma.m16n8k32" in the PTX manual. A fragment's
 * elements count from the low byte of its first register.
 */
#ifndef SHIM_MMA_H
#define SHIM_MMA_H

#include <stdint.h>

struct mma_fragments {
    int a[4], b[2], d[4];
};

/* `of(lane)` gives a lane's fragments. */
template <class Fragments> void run_mma(Fragments of)
{
    const auto element = [](const int *registers, unsigned i) {
        return (int8_t)(registers[i / 4] >> i % 4 * 8);
    };
    int8_t a[16][32], b[8][32]; /* b by columns */
    for (unsigned lane = 0; lane < 32; lane++) {
        const unsigned group = lane >> 2, thread = lane % 4;
        for (unsigned i = 0; i < 16; i++) {
            const unsigned row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
            a[row][thread * 4 + (i & 3) + (i < 8 ? 0 : 16)] = element(of(lane).a, i);
        }
        for (unsigned i = 0; i < 8; i++) {
            b[group][thread * 4 + (i & 3) + (i < 4 ? 0 : 16)] = element(of(lane).b, i);
        }
    }
    for (unsigned lane = 0; lane < 32; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            const unsigned row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
            int sum = 0;
            for (unsigned k = 0; k < 32; k++) {
                sum += a[row][k] * b[column][k];
            }
            of(lane).d[i] = sum;
        }
    }
}

#endif
