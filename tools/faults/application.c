/* Uses a library at random, and prints a hash of all that each function gave.
 *
 * application WEIGHTS TEXTS. It shares no choice of inputs with the verifier.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "served_model.h"

#define ROUNDS 120
#define VOCABULARY MODEL_CONSTANT(VOCAB_SIZE)
#define CONTEXT MODEL_CONSTANT(CONTEXT)
#define LIST(entry) \
    entry(init) entry(check_weights) entry(feed) entry(step) entry(sample) entry(generate) \
    entry(logits) entry(logprobs) entry(trace) entry(encode) entry(decode) entry(feed_text) \
    entry(generate_text) entry(turn) entry(answer) entry(score)
#define AS_CONSTANT(name) OF_##name,
#define AS_TEXT(name) #name,

enum { LIST(AS_CONSTANT) N_FUNCTIONS };
static const char *const names[] = {LIST(AS_TEXT)};
static uint64_t hashes[N_FUNCTIONS], seed = 1;
static MODEL(context) model;
static uint32_t tokens[4 * CONTEXT];
static int32_t values[VOCABULARY + MODEL_CONSTANT(HIDDEN_SIZE)];
static char *texts;
static size_t texts_size;

static uint32_t below(uint32_t limit)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 33) % limit;
}

static int64_t note(int function, int64_t value)
{
    hashes[function] = (hashes[function] ^ (uint64_t)value) * 1099511628211u + 1u;
    return value;
}

static void note_state(int function)
{
    uint32_t checksum = 0;
    note(function, MODEL(checksum)(&model, &checksum));
    note(function, checksum);
    note(function, MODEL(position)(&model));
}

static void *load(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    void *data = malloc((*size = (size_t)ftell(file)) + 64u);
    rewind(file);
    return fread(data, 1, *size, file) == *size ? data : NULL;
}

/* Now and then an id, or a setting, is out of range. */
static uint32_t draw_tokens(uint32_t most)
{
    const uint32_t count = below(most + 1u), spread = below(2) ? VOCABULARY : 12u;
    for (uint32_t i = 0; i < count; i++) {
        tokens[i] = below(2000) ? VOCABULARY - 1u - below(spread) : VOCABULARY;
    }
    return count;
}

static const edgellm_sampler *draw_sampler(void)
{
    static edgellm_sampler sampler;
    sampler.temperature = below(8) ? 1u + below(1u << (12u + below(13))) : 0u;
    sampler.top_k = below(2) ? 0u : below(66);
    sampler.top_p = below(2) ? 0u : below(EDGELLM_ONE + 200u);
    sampler.seed = below(1u << 31) * 2u + below(2);
    sampler.repetition_penalty = below(2) ? 0u : EDGELLM_ONE + below(1u << (12u + below(9)));
    return below(10) ? &sampler : NULL;
}

static int take_token(void *function, uint32_t token)
{
    return note(*(int *)function, token) % 23 == 0;
}

static void take_trace(void *user, uint32_t step)
{
    (void)user;
    note(OF_trace, step);
    note(OF_trace, MODEL(trace)(&model));
}

static void split(void *user, edgellm_task task, void *job, uint32_t count)
{
    (void)user;
    task(job, count / 2u, count);
    if (count > 1u) {
        task(job, 0, count / 2u);
    }
}

/* How many slices a job takes is no result: the budget is only approximate. */
static void finish(int status)
{
    const uint32_t budget = 1u << below(22);
    note(OF_step, status);
    note(OF_step, MODEL(feed)(&model, tokens, 0));
    while (status >= 0 && (status = MODEL(step)(&model, budget)) == EDGELLM_PENDING) {
    }
    note(OF_step, status);
}

static void use_tokens(void)
{
    int function = OF_generate;
    uint32_t token = 0, count = draw_tokens(below(4) ? 20u : CONTEXT + MODEL_CONSTANT(ENDLESS) * 99u);
    if (below(2)) {
        note(OF_feed, MODEL(feed)(&model, tokens, count));
    } else {
        finish(MODEL(begin_feed)(&model, tokens, count));
    }
    note_state(OF_feed);
    for (int i = 0; i < 12; i++) {
        note(OF_sample, MODEL(sample)(&model, draw_sampler(), &token));
        note(OF_sample, token * 2u + (MODEL(is_stop)(below(4)) != 0));
    }
    finish(MODEL(begin_sample)(&model, draw_sampler(), &token));
    note(OF_step, token);
    const uint32_t first = below(VOCABULARY + 2u);
    count = below(VOCABULARY / 2u);
    const int refused = (int)note(OF_logits, MODEL(logits)(&model, first, count, values));
    for (uint32_t i = 0; i < count && !refused; i++) {
        note(OF_logits, values[i]);
    }
    count = draw_tokens(30);
    count *= !note(OF_logprobs, MODEL(logprobs)(&model, tokens, count, values));
    while (count--) {
        note(OF_logprobs, values[count]);
    }
    const edgellm_sampler *sampler = draw_sampler();
    count = below(12);
    note(function, MODEL(generate)(&model, sampler, count, below(4) ? take_token : NULL, &function));
    note_state(function);
    MODEL(set_observer)(&model, take_trace, NULL);
    MODEL(feed)(&model, tokens, draw_tokens(2));
    note_state(OF_trace);
    MODEL(set_observer)(&model, NULL, NULL);
}

#if MODEL_HAS_TEXT
static int take_text(void *function, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        note(*(int *)function, text[i]);
    }
    return size && text[size - 1u] == 'r' && *(int *)function == OF_generate_text;
}

/* Mostly whole characters. */
static const char *draw_text(size_t *size, uint32_t most)
{
    const char *start = texts + below((uint32_t)texts_size - 400u);
    const int whole = below(8) != 0;
    while (whole && (*start & 0xC0) == 0x80) {
        start++;
    }
    for (*size = below(most); whole && (start[*size] & 0xC0) == 0x80;) {
        ++*size;
    }
    return start;
}

static void use_text(void)
{
    static const char *const stops[] = {"the ", "ed.", "a", "aab", "\"", NULL};
    int function = OF_decode;
    size_t size;
    const char *text;
    for (int i = 0; i < 12; i++) {
        text = draw_text(&size, 200);
        const int start = (int)below(2);
        int count = MODEL(encode)(&model, text, size, start, tokens, below(4 * CONTEXT));
        for (note(OF_encode, count); count > 0;) {
            note(OF_encode, tokens[--count]);
        }
        note(function, MODEL(decode)(&model, tokens, draw_tokens(20), take_text, &function));
    }
    text = draw_text(&size, 40);
    note(OF_feed_text, MODEL(feed_text)(&model, text, size));
    note_state(OF_feed_text);
#if MODEL_HAS_CHAT
    text = draw_text(&size, 30);
    note(OF_turn, MODEL(feed_turn)(&model, below(3) ? NULL : " Be kind. ", text, size));
    note_state(OF_turn);
#endif
    function = OF_generate_text;
    const edgellm_sampler *sampler = draw_sampler();
    const char *const *chosen = below(3) ? stops + below(5) : NULL;
    note(function, MODEL(generate_text)(&model, sampler, below(16), chosen, take_text, &function));
    note_state(function);
}
#endif

#if MODEL_HAS_SCHEMA
typedef int field_list;

static void put_word(field_list *list, uint32_t word)
{
    note(*list, word);
}

#include "answer_fields.h"

static void use_answer(void)
{
    int function = OF_answer;
    MODEL(answer) answer;
    memset(&answer, 0x11, sizeof answer);
    const edgellm_sampler *sampler = draw_sampler();
    const edgellm_token_callback callback = below(4) ? NULL : take_token;
    if (note(function, MODEL(generate_answer)(&model, sampler, &answer, callback, &function)) >= 0) {
        put_answer(&function, &answer);
    }
    note(function, answer.confidence);
    note_state(function);
}
#endif

static void use_scoring(void)
{
    uint32_t lengths[4], rows = 0;
    int32_t exponent = 0;
    const edgellm_packed packed = {tokens, lengths, 1u + below(4), below(20) ? below(2) : 2u};
    for (uint32_t i = 0; i < packed.n_parts; i++) {
        rows += lengths[i] = below(2u + MODEL_CONSTANT(SCORE_ROWS) / 2u);
    }
    while (draw_tokens(CONTEXT) < rows) {
    }
    finish(below(2) ? MODEL(score)(&model, &packed) : MODEL(begin_score)(&model, &packed));
    for (uint32_t row = 0; row <= rows; row++) {
        const int refused = (int)note(OF_score, MODEL(score_hidden)(&model, row, values, &exponent));
        for (uint32_t i = 0; i < MODEL_CONSTANT(HIDDEN_SIZE) && !refused; i++) {
            note(OF_score, values[i] + (int64_t)exponent);
        }
        if (!note(OF_score, MODEL(score_logprobs)(&model, row, tokens, 1, values))) {
            note(OF_score, values[0]);
        }
    }
}

#define ALLOCATE(index) \
    {malloc(MODEL_CONSTANT(ARENA_##index##_SIZE) + 4096u), MODEL_CONSTANT(ARENA_##index##_SIZE)},

int main(int argc, char **argv)
{
    size_t size;
    uint8_t *weights = argc == 3 ? load(argv[1], &size) : NULL;
    edgellm_arena arenas[] = {FOR_EACH_ARENA(ALLOCATE)};
    if (!weights || !(texts = load(argv[2], &texts_size))) {
        return 2;
    }
    for (uint32_t i = 0; i < MODEL_CONSTANT(ARENA_COUNT); i++) {
        memset(arenas[i].memory, 0x5C, arenas[i].size + 4096u);
    }
    memset(&model, 0x5C, sizeof model);
    note(OF_init, MODEL(init)(&model, weights, size - 1u, arenas));
    note(OF_init, MODEL(init)(&model, weights + 4, size, arenas));
    note(OF_init, MODEL(init)(&model, weights, size, arenas));
    for (int i = 0; i < 20; i++) {
        const uint32_t at = below(i % 2 ? 32u : (uint32_t)size);
        weights[at] ^= 4u;
        note(OF_check_weights, MODEL(check_weights)(&model));
        note(OF_init, MODEL(init)(&model, weights, size, arenas));
        weights[at] ^= 4u;
    }
    for (int round = 0; round < ROUNDS; round++) {
        MODEL(set_parallel)(&model, below(3) ? NULL : split, NULL);
        if (!below(MODEL_CONSTANT(ENDLESS) ? 12u : 2u)) {
            note(OF_init, MODEL(reset)(&model));
        }
#if MODEL_HAS_TEXT
        if (below(2)) {
            use_text();
        }
#endif
        use_tokens();
#if MODEL_HAS_SCHEMA
        use_answer();
#endif
        use_scoring();
    }
    for (int function = 0; function < N_FUNCTIONS; function++) {
        printf("%s %llx\n", names[function], (unsigned long long)hashes[function]);
    }
    return 0;
}
