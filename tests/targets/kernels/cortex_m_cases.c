/* Runs every kernel on seeded inputs and prints a checksum for each. Whatever layouts the kernels
 * use, the lines must be the same. layouts.h describes those of the build.
 */
#include "layouts.h"

#include "el_add_loop.h"
#include "el_gate_loop.h"
#include "el_int4.h"
#include "el_int8.h"
#include "el_largest.h"
#include "el_accumulate.h"
#include "el_norm_loops.h"
#include "el_absmax.h"
#include "el_query.h"
#include "el_rotate.h"
#include "el_round.h"
#include "el_shift.h"
#include "el_block_softmax.h"
#include "el_plain_softmax.h"
#include "el_write_slot.h"
#include "harness.h"

#define ALIGNED __attribute__((aligned(16)))
#define MAX_COUNT 75u
#define MAX_DIM 40u
#define MAX_GROUPS 27u
#define MAX_ROWS 48u
#define MAX_TOKENS 5u
#define TOKEN_WORDS (MAX_GROUPS * 48u)
#define GUARD 0x5A5A5A5A

static uint32_t state, digest, mood;
static int16_t table[258] ALIGNED, exp2_table[256] ALIGNED;

static uint32_t below(uint32_t limit)
{
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state % limit;
}

/* A case's mood makes its values all low, all high, all at either end, or anything. */
static int32_t between(int32_t low, int32_t high)
{
    const uint32_t kind = mood < 2u ? mood : below(mood == 2u ? 2u : 12u);
    const uint32_t span = (uint32_t)high - (uint32_t)low + 1u;
    return kind == 0 ? low : kind == 1u ? high : (int32_t)((uint32_t)low + below(span));
}

static void note(int32_t value)
{
    digest = el_hash(value, digest);
}

static void note_all(const int32_t *values, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        note(values[i]);
    }
}

/* Mantissas within 2^bits, at any word of the buffer's first four, with guards all round. */
static int32_t *mantissas(int32_t *buffer, uint32_t count, int32_t bits)
{
    int32_t *x = buffer + below(4);
    for (uint32_t i = 0; i < MAX_COUNT + 8u; i++) {
        buffer[i] = GUARD;
    }
    for (uint32_t i = 0; i < count; i++) {
        x[i] = between(-(1 << bits), (1 << bits) - 1);
    }
    return x;
}

static int32_t first[MAX_COUNT + 8u] ALIGNED, second[MAX_COUNT + 8u] ALIGNED;
static int32_t result[MAX_COUNT + 8u] ALIGNED;

static void check_absmax(void)
{
    const uint32_t count = 1u + below(MAX_COUNT);
    const int32_t *x = mantissas(first, count, (int32_t)below(31));
    note(el_absmax(x, count));
    note(el_magnitude(x, count));
    note(el_largest(x, count));
    note(el_bit_length((uint32_t)x[0]));
    note(el_mul_q16(x[0], between(-32768, 32767)));
    note(el_amount(x[0]));
    const uint32_t dividend = (uint32_t)el_absmax(x, count);
    note((int32_t)el_quotient(dividend, (dividend >> below(24)) + 1u));
}

static void check_shift_and_add(void)
{
    const uint32_t count = below(MAX_COUNT);
    const int32_t bits = (int32_t)below(31), other_bits = (int32_t)below(31);
    int32_t *x = mantissas(first, count, bits);
    const int32_t *y = mantissas(second, count, other_bits);
    const int32_t down = between(1, 31), other_down = 1 + (int32_t)below(31);
    const el_shifted_operand a = {x, 30 - bits, down}, b = {y, 30 - other_bits, other_down};
    el_add_operands(a, b, count, mantissas(result, 0, 0));
    el_shift(x, count, 30 - bits, between(0, 31), x);
    note_all(first, MAX_COUNT + 8u);
    note_all(result, MAX_COUNT + 8u);
}

static void check_norm(void)
{
    const uint32_t count = 1u + below(MAX_COUNT);
    const int32_t bits = (int32_t)below(31);
    int32_t *x = mantissas(first, count, bits);
    const uint64_t squares = el_sum_squares(x, count, 30 - bits);
    note((int32_t)(squares >> 32));
    note((int32_t)(uint32_t)squares);
    el_scale_by_weights(x, count, 30 - bits, between(1, 32767), table, x);
    note_all(first, MAX_COUNT + 8u);
}

static void check_gate(void)
{
    const uint32_t count = 1u + below(MAX_COUNT);
    const int32_t bits = (int32_t)below(31), left = (int32_t)below(50) - 32;
    const int32_t *x = mantissas(first, count, bits), *other = mantissas(second, count, 30);
    const el_lut lut = {table, el_clamp(left, 0, 15), el_amount(-left)};
    el_gate_by_lut(x, other, count, el_max(bits - 15, 0), lut, mantissas(result, 0, 0));
    note_all(result, MAX_COUNT + 8u);
}

static void check_round(void)
{
    static int8_t out[EL_GROUP + 4u] ALIGNED;
    const uint32_t count = below(2) ? EL_GROUP : 1u + below(EL_GROUP);
    const int32_t *x = mantissas(first, count, (int32_t)below(31));
    const int32_t absmax = el_absmax(x, count);
    const int32_t least = el_max(el_bit_length((uint32_t)(absmax + (absmax >> 5))) - 15, 0);
    const int32_t shift = least + (int32_t)(below(2) ? 0u : below(9));
    el_round_group(x, count, el_divisor_of(el_multiplier(absmax, shift), shift), out);
    for (uint32_t i = 0; i < sizeof(out); i++) {
        note(out[i]);
        ((volatile int8_t *)out)[i] = 77;
    }
}

static void check_rotate(void)
{
    el_rotation rotation;
    rotation.pairs = 1u + below(EL_ROTATION_PAIRS);
    rotation.pitch = 1u + below(2);
    rotation.partner = rotation.pitch == 2u ? 1u : rotation.pairs + below(3);
    rotation.dim = 2u * rotation.pairs + 2u + below(3);
    rotation.n_heads = 1u + below(MAX_COUNT / rotation.dim);
    for (uint32_t i = 0; i < rotation.pairs; i++) {
        rotation.cos[i] = between(-32768, 32767);
        rotation.sin[i] = between(-32768, 32767);
    }
    const int32_t *x = mantissas(first, rotation.n_heads * rotation.dim, 30);
    el_rotate(&rotation, x, mantissas(result, 0, 0));
    note_all(result, MAX_COUNT + 8u);
}

static void check_matrix(const el_matrix_kernel *kernel, const uint16_t *row_at,
    const uint16_t *column_at, int is_int8)
{
    static uint8_t tiles[MAX_ROWS * (MAX_GROUPS * EL_GROUP + 2u)] ALIGNED;
    static int32_t x[MAX_TOKENS][TOKEN_WORDS] ALIGNED, out[MAX_TOKENS][MAX_ROWS + 1u];
    const uint32_t groups = 1u + below(below(8) ? 4u : MAX_GROUPS);
    const uint32_t n_tokens = 1u + below(MAX_TOKENS);
    const uint32_t rows = groups > 4u ? 16u : 16u * (1u + below(MAX_ROWS / 16u));
    const uint32_t tile_rows = kernel->tile_rows, group_bytes = tile_rows * (is_int8 ? 32u : 17u);
    const int32_t most = (int32_t)el_least(255, 520u / groups); /* so that no sum overflows */
    const uint32_t tile_bytes = groups * group_bytes + 2u * tile_rows, own_mood = mood;
    uint8_t *const start = tiles + 4u * below(2);

    for (uint32_t row = 0; row < rows; row++) {
        const uint32_t r = row % tile_rows;
        uint8_t *group = start + row / tile_rows * tile_bytes;
        mood = below(4) ? own_mood : below(4);
        for (uint32_t g = 0; g < groups; g++, group += group_bytes) {
            for (uint32_t c = 0; c < EL_GROUP; c++) {
                const uint32_t at = (uint32_t)row_at[r] + column_at[c], up = at % 2u * 4u;
                if (is_int8) {
                    group[at] = (uint8_t)between(-127, 127);
                } else {
                    group[at / 2u] =
                        (uint8_t)((group[at / 2u] & ~(15 << up)) | between(0, 15) << up);
                }
            }
            if (!is_int8) {
                group[tile_rows * 16u + r] = (uint8_t)between(-127, 127);
            }
        }
        ((int16_t *)(void *)group)[r] = (int16_t)between(0, 32767);
    }

    const el_matmul matmul = {start, rows / tile_rows, groups, n_tokens, (int8_t *)(x[0] + 28),
        x[0], x[0] + 28u + MAX_GROUPS * 8u, sizeof(x[0]), out[0], MAX_ROWS + 1u, below(2)};
    for (uint32_t token = 0; token < n_tokens; token++) {
        int8_t *values = (int8_t *)(x[token] + 28);
        mood = below(2) ? own_mood : below(4);
        for (uint32_t i = 0; i < groups * EL_GROUP; i++) {
            const int is_padding = matmul.half_group && i + 16u >= groups * EL_GROUP;
            values[i] = (int8_t)(is_padding ? 0 : between(-127, 127));
        }
        for (uint32_t g = 0; g < groups; g++) {
            x[token][g] = between(1, most);
        }
        if (kernel->prepare) {
            kernel->prepare(values, x[token], groups, x[token] + 28u + MAX_GROUPS * 8u);
        }
    }
    kernel->multiply(&matmul);
    for (uint32_t token = 0; token < MAX_TOKENS; token++) {
        note_all(out[token], MAX_ROWS + 1u);
    }
}

static void check_int4(void)
{
    check_matrix(&el_int4, int4_rows, int4_columns, 0);
}

static void check_int8(void)
{
    check_matrix(&el_int8, int8_rows, int8_columns, 1);
}

typedef struct {
    el_cache cache;
    uint32_t first, end;
} stretch;

static uint8_t block[EL_KEY_BLOCK * (2u + 2u * (MAX_DIM + 16u))] ALIGNED;

/* Fills some slots of the block as Store does, and leaves the rest as the last case had them. */
static stretch fill_block(uint32_t role)
{
    const uint32_t dim = 1u + below(MAX_DIM), is_int16 = below(2);
    stretch s = {{0, 0, 0, 1, 0, dim, 0, 0, is_int16}, 0, EL_KEY_BLOCK};
    const uint8_t *lanes = cache_lanes[role][s.cache.is_int16];
    const uint32_t exponents = below(3) ? 4u : 256u, lowest = below(257u - exponents);
    s.cache.lane_dims = lanes[0] ? lanes[0] : s.cache.dim;
    s.cache.lane_slots = lanes[1];
    if (below(4)) {
        s.first = below(2) ? 0u : below(EL_KEY_BLOCK);
        s.end = s.first + 1u + below(EL_KEY_BLOCK - s.first);
    }
    for (uint32_t slot = s.first; slot < s.end; slot++) {
        const int32_t *x = mantissas(first, s.cache.dim, mood < 3u ? 30 : (int32_t)below(31));
        const int32_t absmax = el_absmax(x, s.cache.dim);
        const int32_t shift = el_max(el_bit_length((uint32_t)absmax) - 11, 0);
        const int32_t multiplier = s.cache.is_int16 ? 1 : el_multiplier(absmax, shift);
        const el_divisor plain = {shift, 0};
        ((uint16_t *)(void *)block)[slot] =
            (uint16_t)((lowest + below(exponents)) << 8 | (uint32_t)multiplier);
        el_write_slot(&s.cache, x, s.cache.is_int16 ? plain : el_divisor_of(multiplier, shift),
            block, slot);
    }
    for (uint32_t slot = s.first; slot < s.end; slot++) {
        note(el_entry(&s.cache, block, slot, below(s.cache.dim)));
    }
    return s;
}

static int16_t query[64u + 8u] ALIGNED;

/* Returns a shift for its scores. */
static int32_t fill_query(const stretch *s)
{
    const int32_t bits = (int32_t)below(31), exponent = el_block_scales(block)[s->first] >> 8;
    const int32_t room = el_bit_length(INT32_MAX / (s->cache.dim * 17u * 127u)) - 1;
    const int32_t *x = mantissas(first, s->cache.dim, bits);
    el_narrow_query(&s->cache, x, 30 - bits, between(16384, 32767), 30 - el_clamp(room, 0, 15),
        query);
    return below(8) ? exponent + (int32_t)below(40) - 4 : (int32_t)below(2400) - 1200;
}

static void check_keys(void)
{
    const stretch s = fill_block(below(2) ? KEYS : BOTH);
    const int32_t shift = fill_query(&s);
    result[EL_KEY_BLOCK] = GUARD;
    el_score_keys(&s.cache, block, s.first, s.end, query, shift, result);
    note_all(result + s.first, s.end - s.first);
    note(result[EL_KEY_BLOCK]);
}

/* Keys to weights, at once where the kernels can. The keys' scales stand in for the values'. */
static void check_plain(void)
{
    static el_block_weights weights;
    stretch s;
    do {
        s = fill_block(KEYS);
    } while (s.first || s.cache.is_int16);
    const int32_t shift = fill_query(&s);
    const uint16_t *scales = el_block_scales(block);
    result[EL_KEY_BLOCK] = GUARD;
#ifdef EL_SOFTMAX_BY_FACTORS
    el_factors factors;
#endif
#ifdef EL_PLAIN_SOFTMAX
    const int32_t largest = el_plain_factors(scales, s.end, factors.of);
    el_softmax_stats found = el_plain_softmax(&s.cache, block, s.end, query, shift, result,
        factors.of, exp2_table, weights.of);
    found.largest = largest;
#else
#ifdef EL_SOFTMAX_BY_FACTORS
    scales = el_find_factors(scales, 0, s.end, 10, &factors);
#endif
    el_score_keys(&s.cache, block, 0, s.end, query, shift, result);
    const el_softmax_stats found =
        el_block_softmax(result, scales, 0, s.end, exp2_table, 10, weights.of);
#endif
    note(found.best);
    note(found.largest);
    note((int32_t)found.total);
    note(result[EL_KEY_BLOCK]);
    for (uint32_t slot = 0; slot < (s.end + 7u) / 8u * 8u; slot++) {
        note(weights.of[slot]);
    }
}

static void check_values(void)
{
    static el_block_weights weights;
    const stretch s = fill_block(below(2) ? VALUES : BOTH);
    const uint32_t spread = below(4), masks = below(2);
    const int32_t low = spread == 3u ? -INT32_MAX : between(-INT32_MAX, INT32_MAX - 9000);
    int32_t *scores = mantissas(second, 0, 0);
    for (uint32_t slot = s.first; slot < s.end; slot++) {
        const int32_t score = between(low, spread == 3u ? INT32_MAX : low + (500 << 2u * spread));
        scores[slot] = masks && !below(4) && slot > s.first ? EL_MASKED : score;
    }
    const uint16_t *scales = el_block_scales(block);
    const int32_t unit_bits = s.cache.is_int16 ? 14 : 10;
#ifdef EL_SOFTMAX_BY_FACTORS
    el_factors factors;
    scales = el_find_factors(scales, s.first, s.end, unit_bits, &factors);
#endif
    const el_softmax_stats found =
        el_block_softmax(scores, scales, s.first, s.end, exp2_table, unit_bits, weights.of);
    note(found.best);
    note(found.largest);
    note((int32_t)found.total);
    for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
        note(weights.of[slot]);
    }

    el_merge merge = {below(2) ? s.cache.dim : 1u + below(s.cache.dim), 0, 0};
    merge.keep = between(1, 31);
    merge.drop = below(2) ? 0 : between(0, 31);
    int32_t *sums = mantissas(result, merge.count, 30);
    el_accumulate_values(&s.cache, block, s.first, s.end, weights.of, merge, sums);
    note_all(result, MAX_COUNT + 8u);
    el_divide_sums(sums, merge.count, between(16384, 32767));
    note_all(result, MAX_COUNT + 8u);

    /* Two heads at once, where the kernels can. */
    static el_block_weights both[2];
    const uint32_t dim = el_least(s.cache.dim, MAX_COUNT / 2u - 1u);
    const int32_t shifts[4] = {between(1, 31), between(0, 31), between(1, 31), between(0, 3)};
    for (uint32_t slot = 0; slot < EL_KEY_BLOCK; slot++) {
        both[0].of[slot] = weights.of[slot];
        both[1].of[slot] = (int16_t)below(1u + (uint32_t)weights.of[slot]);
    }
    sums = mantissas(result, 2u * dim, 30);
    uint32_t head = 0;
#ifdef EL_VALUES_FOR_TWO
    if (!s.cache.is_int16 && s.cache.lane_dims == 2u && dim % 2u == 0u) {
        el_accumulate_for_two(block, s.first, s.end, both, shifts, dim, sums);
        head = 2;
    }
#endif
    for (; head < 2u; head++) {
        const el_merge own = {dim, shifts[2u * head], shifts[2u * head + 1u]};
        el_accumulate_values(&s.cache, block, s.first, s.end, both[head].of, own, sums + head * dim);
    }
    note_all(result, MAX_COUNT + 8u);
}

static void run(const char *name, void (*check)(void), uint32_t cases)
{
    state = SEED;
    digest = 0;
    for (uint32_t i = 0; i < cases; i++) {
        mood = 3;
        for (uint32_t j = 0; j < 258u && i % 16u == 0; j++) {
            const int32_t before = j ? table[j - 1u] : 0;
            table[j] = (int16_t)el_clamp(before + between(-32767, 32767), -32767, 32767);
        }
        mood = i % 8u;
        check();
    }
    harness_print(name);
    harness_print(" ");
    harness_print_number(digest);
    harness_print("\n");
}

int main(void)
{
    for (uint32_t i = 0; i < 256u; i++) {
        exp2_table[i] = (int16_t)(32767u - 64u * i);
    }
    run("absmax", check_absmax, 300);
    run("shift_and_add", check_shift_and_add, 200);
    run("norm", check_norm, 200);
    run("gate", check_gate, 300);
    run("round", check_round, 400);
    run("rotate", check_rotate, 150);
    run("int4", check_int4, 40);
    run("int8", check_int8, 32);
    run("keys", check_keys, 250);
    run("plain", check_plain, 250);
    run("values", check_values, 250);
    return 0;
}
