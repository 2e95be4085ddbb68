/* Prints the instructions that each matrix kernel takes, with its preparing, for each case.
 * They do not depend on the values, so the buffers stay empty. */
#include "el_int4.h"
#include "el_int8.h"
#include "harness.h"

#define MAX_ROWS 768u
#define MAX_GROUPS 9u
#define MAX_TOKENS 8u

typedef struct {
    int8_t values[MAX_GROUPS * EL_GROUP];
    int32_t multipliers[12];
    uint8_t prepared[MAX_GROUPS * 144u];
} token;

static uint32_t tiles[MAX_ROWS * (MAX_GROUPS * EL_GROUP + 2u) / 4u];
static token x[MAX_TOKENS] __attribute__((aligned(16)));
static int32_t out[MAX_TOKENS * MAX_ROWS];

static void count(const el_matrix_kernel *volatile kernel, uint32_t rows, uint32_t columns,
    uint32_t n_tokens)
{
    const el_matmul matmul = {(const uint8_t *)tiles, rows / kernel->tile_rows,
        columns / EL_GROUP, n_tokens, x->values, x->multipliers, x->prepared, sizeof(token), out,
        rows, 0};
    harness_start();
    for (uint32_t i = 0; kernel->prepare && i < n_tokens; i++) {
        kernel->prepare(x[i].values, x[i].multipliers, matmul.groups, x[i].prepared);
    }
    kernel->multiply(&matmul);
    harness_print_number((int64_t)harness_stop());
    harness_print(" ");
}

int main(void)
{
    static const uint32_t cases[][4] = {CASES};
    for (uint32_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        count(cases[i][0] == 4u ? &el_int4 : &el_int8, cases[i][1], cases[i][2], cases[i][3]);
    }
    return 0;
}
