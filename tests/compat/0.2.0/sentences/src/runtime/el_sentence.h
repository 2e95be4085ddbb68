/* SPDX-License-Identifier: MIT */
/* A trained encoder's calls. Feeding only keeps the text; the answer's job does all the work.
 *
 * In the context, `position` counts words, `cursor` is the text's size plus one once there is a
 * text, and `scored_rows` is nonzero once it has been answered.
 */
#ifndef EL_SENTENCE_H
#define EL_SENTENCE_H

#include "el_answer_json.h"
#include "el_reading.h"
#include "el_stream.h"

enum { EL_SPELLING, EL_ENCODING, EL_CHOOSING, EL_FIXING, EL_SEARCHING, EL_READING };

/* In multiply-accumulates that take as long. */
#define EL_WORD_COST 2048u
#define EL_TAG_COST 32u
#define EL_CHOICE_COST 96u

int EL_API(feed_text)(el_context *ctx, const char *text, size_t size)
{
    const int status = text || !size ? el_check_idle(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (status) {
        return status;
    }
    el_sentence *sentence = el_sentence_of(ctx);
    const int goes_on = ctx->cursor && !ctx->scored_rows;
    const uint32_t kept = goes_on ? ctx->cursor - 1u : 0u, before = goes_on ? ctx->position : 0u;
    if (size > EL_TEXT_BYTES - kept) {
        return EDGELLM_ERROR_FULL;
    }
    if (!el_utf8_is_valid((const uint8_t *)text, (uint32_t)size)) {
        return EDGELLM_ERROR_TEXT;
    }
    /* A refused text must leave the last sentence alone, so it is counted where it does no harm. */
    if (!kept && el_split_words((const uint8_t *)text, (uint32_t)size, NULL) > EL_CONTEXT) {
        return EDGELLM_ERROR_FULL;
    }
    const uint32_t total = kept + (uint32_t)size;
    for (uint32_t i = kept; i < total; i++) {
        sentence->text[i] = (uint8_t)text[i - kept];
    }
    if (kept && el_split_words(sentence->text, total, NULL) > EL_CONTEXT) {
        return EDGELLM_ERROR_FULL;
    }
    ctx->position = el_split_words(sentence->text, total, sentence->words);
    ctx->cursor = total + 1u;
    ctx->scored_rows = 0;
    return el_max((int32_t)ctx->position - (int32_t)before, 0);
}

/* A text with no words counts as one word with no features. */
static void el_open_word(const el_context *ctx, el_sentence *sentence, uint32_t word)
{
    sentence->features[word][0] = EL_NO_FEATURE;
    sentence->meanings[word] = EL_OTHER;
    if (word < ctx->position) {
        el_letters letters;
        el_spell(sentence->text, sentence->words[word], &letters);
        el_find_features(el_learnt_of(ctx), &letters, sentence->features[word]);
        if (EL_NUMBER_WORDS) {
            const uint32_t last_byte = sentence->text[sentence->words[word].end - 1u];
            sentence->meanings[word] = el_meaning_of(&letters, last_byte);
        }
    }
}

static uint32_t el_hash_scores(const int32_t *scores, uint32_t first, uint32_t count)
{
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += el_hash(scores[i], first + i);
    }
    return sum;
}

static void el_keep_choices(el_job *job, uint32_t first, uint32_t count, int32_t *logits)
{
    el_sentence *sentence = (el_sentence *)el_memory(&job->pass, EL_COMMANDS_STATE_AT);
    for (uint32_t i = 0; i < count; i++) {
        sentence->choices[first + i] = logits[i];
    }
    sentence->checksum += el_hash_scores(logits, first, count);
}

#if EL_ANSWER_HAS_JSON
static int el_append(void *user, const char *text, size_t size)
{
    for (char **end = (char **)user; size; size--) {
        *(*end)++ = *text++;
    }
    return 0;
}
#endif

static void el_end_answer(el_context *ctx, el_sentence *sentence)
{
    for (size_t i = 0; i < sizeof *sentence->answer; i++) {
        ((unsigned char *)sentence->answer)[i] = 0;
    }
    el_read_sentence(ctx, sentence);
    ctx->scored_rows = 1;
#if EL_ANSWER_HAS_JSON
    char *end = sentence->answer->json;
    EL_API(answer_json)(ctx, sentence->answer, el_append, &end);
#endif
}

/* Returns nonzero if the budget let it finish the stage. */
static int el_run_stage(el_context *ctx, el_job *job, el_sentence *sentence)
{
    switch (sentence->stage) {
    case EL_SPELLING:
        while (sentence->next < sentence->rows && el_afford(job, EL_WORD_COST, 1)) {
            el_open_word(ctx, sentence, sentence->next++);
        }
        return sentence->next == sentence->rows;
    case EL_ENCODING:
        return el_run_steps(ctx, job, EL_BODY_STEPS);
    case EL_CHOOSING:
        job->pass.end_row = 1; /* the pooled row */
        return el_run_steps(ctx, job, EL_BODY_STEPS + 1u) && el_stream(ctx, job);
    case EL_FIXING:
        for (; EL_SLOTS > 0 && sentence->next < sentence->rows; sentence->next++) {
            int32_t *scores = el_tag_scores(&job->pass, sentence->next);
            if (!el_afford(job, EL_TAGS * EL_TAG_COST, 1)) {
                return 0;
            }
            el_fix_tag_scores(scores);
            sentence->checksum +=
                el_hash_scores(scores, EL_VOCAB_SIZE + sentence->next * EL_TAGS, EL_TAGS);
        }
        if (!el_observe(ctx, job->step)) {
            return 0;
        }
        el_open_search(ctx, sentence);
        return 1;
    case EL_SEARCHING:
        for (int again = EL_SLOTS > 0 && ctx->position; again;) {
            if (!el_afford(job, sentence->rows * EL_TAGS * EL_TAG_COST, 1)) {
                return 0;
            }
            const int32_t lead = el_search_tags(sentence, &job->pass);
            sentence->margin = lead < sentence->margin ? lead : sentence->margin;
            again = el_narrow_search(sentence, &job->pass);
        }
        return 1;
    default:
        return el_afford(job, EL_VOCAB_SIZE * EL_CHOICE_COST, 1) != 0u;
    }
}

static int el_advance_sentence(el_context *ctx, el_job *job)
{
    el_sentence *sentence = el_sentence_of(ctx);
    for (; sentence->stage <= EL_READING; sentence->stage++, sentence->next = 0) {
        if (!el_run_stage(ctx, job, sentence)) {
            return 0;
        }
    }
    el_end_answer(ctx, sentence);
    return 1;
}

int EL_API(begin_answer)(el_context *ctx, const edgellm_sampler *sampler, EL_API(answer) *answer)
{
    static const el_sink sink = {el_keep_choices, NULL};
    const int status = answer ? el_check_fed(ctx) : EDGELLM_ERROR_ARGUMENT;
    (void)sampler;
    if (status) {
        return status;
    }
    el_sentence *sentence = el_sentence_of(ctx);
    el_job *job = el_open_head(ctx, &sink, 0, EL_VOCAB_SIZE);
    sentence->answer = answer;
    sentence->rows = EL_SOME(ctx->position);
    sentence->stage = sentence->next = sentence->checksum = 0;
    sentence->packed.tokens = (const uint32_t *)(const void *)sentence->features;
    sentence->packed.lengths = &sentence->rows;
    sentence->packed.n_parts = 1;
    sentence->packed.mask = EDGELLM_MASK_SET;
    job->advance = el_advance_sentence;
    job->step = job->pass.position = job->pass.cursor = 0;
    job->pass.tokens = sentence->packed.tokens;
    job->pass.packed = &sentence->packed;
    job->pass.end_row = sentence->rows;
    answer->accepted = false;
    answer->confidence = 0;
    return EDGELLM_OK;
}

int EL_API(generate_answer)(el_context *ctx, const edgellm_sampler *sampler,
    EL_API(answer) *answer, edgellm_token_callback callback, void *user)
{
    (void)callback, (void)user;
    return el_finish(ctx, EL_API(begin_answer)(ctx, sampler, answer));
}

int EL_API(checksum)(el_context *ctx, uint32_t *checksum)
{
    const int status = checksum ? el_check_idle(ctx) : EDGELLM_ERROR_ARGUMENT;
    if (status || !ctx->scored_rows) {
        return status ? status : EDGELLM_ERROR_EMPTY;
    }
    *checksum = el_sentence_of(ctx)->checksum;
    return EDGELLM_OK;
}

uint32_t EL_API(threshold)(const el_context *ctx)
{
    return ctx && ctx->weights ? el_learnt_of(ctx)->threshold : 0u;
}

static const el_job *el_observed_job(const el_context *ctx)
{
    const int is_running = ctx && ctx->weights && ctx->busy == EL_RUNNING;
    return is_running && el_owns_scratch(ctx) ? el_job_of(ctx) : NULL;
}

uint32_t EL_API(trace)(const el_context *ctx)
{
    const el_job *job = el_observed_job(ctx);
    if (!job || job->step > EL_BODY_STEPS) {
        return job ? el_hash_scores(el_sentence_of(ctx)->choices, 0, EL_VOCAB_SIZE) : 0u;
    }
    const el_step *step = &job->steps[job->step];
    return step->op->trace(step->params, &job->pass, job->pass.end_row - 1u);
}

int32_t *EL_API(scores)(el_context *ctx, uint32_t row)
{
    const el_job *job = el_observed_job(ctx);
    if (!job || job->step <= EL_BODY_STEPS || row > (EL_SLOTS > 0 ? ctx->position : 0u)) {
        return NULL;
    }
    return row ? el_tag_scores(&job->pass, row - 1u) : el_sentence_of(ctx)->choices;
}

#endif
