/* One model drafts for another, in the same scratch. The arguments are their two weights.bin.
 * Each line is a reply's passes, then its tokens: alone, twice with the small model, and with
 * guesses from a function that counts. */
#include <stdio.h>
#include <stdlib.h>

#include "big.h"
#include "small.h"

#define EXPECT(code, call) ((call) == (code) ? (void)0 : exit(__LINE__))
#define N_TOKENS 40

static uint32_t reply[N_TOKENS], n_tokens;

static void *read_weights(const char *path, size_t size)
{
    void *weights = malloc(size);
    FILE *file = fopen(path, "rb");
    EXPECT(0, !file || !fread(weights, size, 1, file) || fclose(file));
    return weights;
}

static int keep(void *user, uint32_t token)
{
    (void)user;
    reply[n_tokens++] = token;
    return 0;
}

static void generate(big_context *big)
{
    const edgellm_sampler sampler = {EDGELLM_FIXED(2), 0, 0, 3, EDGELLM_FIXED(1.5)};
    const uint32_t prompt[] = {5, 6};
    edgellm_speculation before, after;
    n_tokens = 0;
    EXPECT(EDGELLM_OK, big_reset(big));
    EXPECT(EDGELLM_OK, big_feed(big, prompt, 2));
    EXPECT(EDGELLM_OK, big_speculation(big, &before));
    EXPECT(N_TOKENS, big_generate(big, &sampler, N_TOKENS, keep, NULL));
    EXPECT(EDGELLM_OK, big_speculation(big, &after));
    printf("%u", after.passes - before.passes);
    for (uint32_t i = 0; i < N_TOKENS; i++) {
        printf(" %u", reply[i]);
    }
    printf("\n");
}

/* Some of its guesses are outside the vocabulary, and it tries to use the model that asks. */
static uint32_t count_up(edgellm_drafter *drafter, const edgellm_draft_request *request,
    uint32_t *drafts, uint32_t most)
{
    const edgellm_sequence *sequence = &request->sequence;
    EXPECT(EDGELLM_ERROR_BUSY, big_reset(*(big_context **)drafter->user));
    for (uint32_t i = 0; i < most; i++) {
        drafts[i] = sequence->ring[(sequence->end - 1u) % sequence->size] + 20u * i;
    }
    return most;
}

int main(int argc, char **argv)
{
    const size_t size = BIG_ARENA_0_SIZE + SMALL_ARENA_0_SIZE;
    const edgellm_arena scratch = {malloc(size), size};
    const edgellm_arena of_big[] = {scratch, {malloc(BIG_ARENA_1_SIZE), BIG_ARENA_1_SIZE}};
    const edgellm_arena of_small[] = {scratch, {malloc(SMALL_ARENA_1_SIZE), SMALL_ARENA_1_SIZE}};
    void *weights[] = {
        read_weights(argv[argc - 2], BIG_WEIGHTS_SIZE), read_weights(argv[2], SMALL_WEIGHTS_SIZE)};
    void *snapshot = malloc(SMALL_SNAPSHOT_SIZE);
    big_context big, *asker = &big;
    small_context small;
    edgellm_drafter drafter;
    EXPECT(EDGELLM_OK, big_init(&big, weights[0], BIG_WEIGHTS_SIZE, of_big));
    EXPECT(EDGELLM_OK, small_init(&small, weights[1], SMALL_WEIGHTS_SIZE, of_small));
    EXPECT(EDGELLM_OK, big_set_speculation(&big, 0, 0));
    generate(&big);

    EXPECT(EDGELLM_ERROR_ARGUMENT, big_set_speculation(&big, 4, EDGELLM_ONE + 1));
    EXPECT(EDGELLM_OK, big_set_speculation(&big, 4, EDGELLM_ONE / 4));
    EXPECT(EDGELLM_OK, big_as_drafter(&big, &drafter, of_big[1].memory, BIG_ARENA_1_SIZE));
    EXPECT(EDGELLM_ERROR_ARGUMENT, big_set_drafter(&big, &drafter));
    EXPECT(SMALL_REWINDS ? EDGELLM_OK : EDGELLM_ERROR_ARGUMENT,
        small_as_drafter(&small, &drafter, NULL, 0));
    EXPECT(EDGELLM_OK, small_as_drafter(&small, &drafter, snapshot, SMALL_SNAPSHOT_SIZE));
    drafter.vocabulary_id++;
    EXPECT(EDGELLM_ERROR_VOCABULARY, big_set_drafter(&big, &drafter));
    drafter.vocabulary_id--;
    EXPECT(EDGELLM_OK, big_set_drafter(&big, &drafter));
    generate(&big);
    generate(&big); /* the drafter must go back to the start */

    drafter.draft = count_up;
    drafter.user = &asker;
    generate(&big);
    free(scratch.memory), free(of_big[1].memory), free(of_small[1].memory);
    free(weights[0]), free(weights[1]), free(snapshot);
    return 0;
}
