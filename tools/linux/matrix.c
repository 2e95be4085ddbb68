/* Multiplies one matrix with the kernel that KERNEL and KERNEL_HEADER name.
 *
 * Reads the four sizes, the tiles, and each token's multipliers and values. Writes the ticks that
 * preparing and multiplying took, and the results. Buffers are exact, for a sanitizer's sake.
 */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>

#include KERNEL_HEADER
#include "el_processor.h"
#include "port.h"

static uint8_t *allocate(size_t size)
{
    void *memory;
    if (posix_memalign(&memory, 16, size) != 0) {
        exit(EXIT_FAILURE);
    }
    return (uint8_t *)memory;
}

static void take(void *to, size_t size)
{
    if (fread(to, 1, size, stdin) != size) {
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    const el_matrix_kernel *volatile kernel = &KERNEL; /* as in a model, it is not inlined */
    struct {
        uint32_t n_tiles, groups, n_tokens, tile_bytes;
    } size;
    if (!el_processor_is_able()) {
        return EXIT_FAILURE;
    }
    take(&size, sizeof size);
    const size_t rows = (size_t)size.n_tiles * kernel->tile_rows;
    const size_t values_at = (size.groups + 3u) / 4u * 16u;
    const size_t prepared_at = values_at + size.groups * EL_GROUP;
    const size_t stride = (prepared_at + size.groups * kernel->prepared_bytes + 15u) / 16u * 16u;
    uint8_t *tiles = allocate((size_t)size.n_tiles * size.tile_bytes);
    uint8_t *x = allocate(stride * size.n_tokens);
    int32_t *out = (int32_t *)(void *)allocate(rows * size.n_tokens * sizeof *out);
    take(tiles, (size_t)size.n_tiles * size.tile_bytes);
    for (uint8_t *row = x; row < x + stride * size.n_tokens; row += stride) {
        take(row, size.groups * sizeof(int32_t));
        take(row + values_at, size.groups * EL_GROUP);
    }
    const el_matmul matmul = {tiles, size.n_tiles, size.groups, size.n_tokens,
        (int8_t *)x + values_at, (int32_t *)(void *)x, x + prepared_at, stride, out, rows, 0};

    port_init();
    const uint64_t start = port_ticks();
    for (uint8_t *row = x; kernel->prepare && row < x + stride * size.n_tokens; row += stride) {
        kernel->prepare((int8_t *)row + values_at, (int32_t *)(void *)row, size.groups,
            row + prepared_at);
    }
    kernel->multiply(&matmul);
    const uint64_t ticks = port_ticks() - start;

    fwrite(&ticks, sizeof ticks, 1, stdout);
    fwrite(out, sizeof *out, rows * size.n_tokens, stdout);
    free(tiles);
    free(x);
    free(out);
    return EXIT_SUCCESS;
}
