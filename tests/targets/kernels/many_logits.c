/* Seeded logits of every spread, at every temperature: counted together, and one by one. */
#include "el_many_logits.h"

static uint32_t noise(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

int main(void)
{
    int16_t table[257];
    int32_t logits[400];
    uint32_t n_together = 0;
    for (uint32_t i = 0; i < 257u; i++) {
        table[i] = (int16_t)(32767u - 63u * i - i % 7u);
    }
    for (uint32_t round = 0; round < 5000u; round++) {
        const uint32_t temperature = noise() >> round % 32u | 1u;
        el_lse_buckets singly, together;
        el_open_buckets(&singly, table, temperature);
        el_open_buckets(&together, table, temperature);
        for (uint32_t segment = 0; segment < 3u; segment++) {
            const uint32_t count = 50u + noise() % 350u, shift = 2u + noise() % 30u;
            const int32_t base = (int32_t)noise() >> (2u + segment * 9u);
            for (uint32_t i = 0; i < count; i++) {
                el_count_logit(&singly, logits[i] = base + ((int32_t)noise() >> shift));
            }
            const int is_counted = el_count_many_logits(&together, logits, count);
            for (uint32_t i = 0; !is_counted && i < count; i++) {
                el_count_logit(&together, logits[i]);
            }
            n_together += (uint32_t)is_counted;
            for (uint32_t depth = 0; depth < EL_DEPTH; depth++) {
                if (singly.top != together.top ||
                    el_bucket_weight(&singly, depth) != el_bucket_weight(&together, depth)) {
                    return 1;
                }
            }
        }
    }
    return n_together > 10000u ? 0 : 2;
}
