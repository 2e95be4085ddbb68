/* SPDX-License-Identifier: MIT */
/* Writes an encoder's answer as JSON, from its struct. */
#ifndef EL_ANSWER_JSON_H
#define EL_ANSWER_JSON_H

#include "el_numbers.h"

#include EL_ANSWER_FIELDS /* el_fields and el_forms, generated from the schema */

EL_BEGIN_COMPACT

typedef struct {
    edgellm_text_callback callback; /* null once it has asked to stop */
    void *user;
    const EL_API(answer) *answer;
    const uint8_t *text;
    uint32_t text_size;
    char last;
} el_writer;

static void el_write(el_writer *writer, const void *bytes, size_t size)
{
    if (size && writer->callback) {
        writer->last = ((const char *)bytes)[size - 1u];
        if (writer->callback(writer->user, (const char *)bytes, size)) {
            writer->callback = NULL;
        }
    }
}

static void el_write_string(el_writer *writer, const char *text)
{
    el_write(writer, text, el_text_length(text));
}

/* Before a key or an item that is not the first. */
static void el_write_comma(el_writer *writer)
{
    el_write(writer, ",", writer->last != '{' && writer->last != '[');
}

static int64_t el_get_integer(const el_writer *writer, uint32_t at, uint32_t size)
{
    const void *place = (const uint8_t *)writer->answer + at;
    if (size > 2u) {
        return size == 4u ? *(const int32_t *)place : *(const int64_t *)place;
    }
    return size == 2u ? *(const uint16_t *)place : size ? *(const uint8_t *)place : 0;
}

static void el_write_number(el_writer *writer, int64_t value, uint32_t decimals)
{
    char figures[24], *const end = figures + sizeof figures, *first = end;
    uint64_t size = value < 0 ? 0u - (uint64_t)value : (uint64_t)value;
    for (uint32_t place = 0; size || place <= decimals; place++) {
        const uint32_t digit = el_drop_digit(&size);
        if (place == decimals && first < end) {
            *--first = '.';
        }
        if (digit || place >= decimals || first < end) {
            *--first = (char)('0' + digit);
        }
    }
    el_write(writer, "-", value < 0);
    el_write(writer, first, (size_t)(end - first));
}

static void el_write_quote(el_writer *writer, const EL_API(span) *span)
{
    const uint8_t *text = writer->text;
    const uint32_t end = el_least((uint32_t)span->offset + span->length, writer->text_size);
    uint32_t from = el_least(span->offset, end);
    el_write(writer, "\"", 1);
    for (uint32_t at = from; at < end; at++) {
        if (text[at] < ' ' || text[at] == '"' || text[at] == '\\') {
            const char *hex = "0123456789abcdef";
            const char code[] = {'u', '0', '0', hex[text[at] >> 4], hex[text[at] & 15]};
            el_write(writer, text + from, at - from);
            el_write(writer, "\\", 1);
            el_write(writer, code, text[at] < ' ' ? sizeof code : 0u);
            from = at + (text[at] < ' ');
        }
    }
    el_write(writer, text + from, end - from);
    el_write(writer, "\"", 1);
}

static void el_write_item(el_writer *writer, const el_form *form, uint32_t at)
{
    if (form->kind == EL_QUOTE) {
        const void *place = (const uint8_t *)writer->answer + at;
        el_write_quote(writer, (const EL_API(span) *)place);
    } else if (form->kind == EL_NUMBER) {
        el_write_number(writer, el_get_integer(writer, at, form->size), form->decimals);
    } else {
        const char *spelling = form->spellings;
        const uint32_t index = (uint32_t)el_get_integer(writer, at, form->size);
        for (uint32_t left = el_least(index, form->n_outcomes - 1u); left; left--) {
            spelling += el_text_length(spelling) + 1u;
        }
        el_write_string(writer, spelling);
    }
}

static void el_write_field(el_writer *writer, const el_field *field)
{
    const uint32_t kind = field->kind_at ? (uint32_t)el_get_integer(writer, field->kind_at, 2) : 0u;
    const el_form *form = &el_forms[field->first_form + el_least(kind, field->n_forms - 1u)];
    el_write_comma(writer);
    el_write_string(writer, field->key);
    if (!form->count_at) {
        el_write_item(writer, form, form->at);
        return;
    }
    const uint32_t count = (uint32_t)el_get_integer(writer, form->count_at, 2);
    el_write(writer, "[", 1);
    for (uint32_t i = 0; i < el_least(count, form->most_items); i++) {
        el_write_comma(writer);
        el_write_item(writer, form, form->at + i * form->size);
    }
    el_write(writer, "]", 1);
}

int EL_API(answer_json)(const el_context *ctx, const EL_API(answer) *answer,
    edgellm_text_callback callback, void *user)
{
    if (!ctx || !ctx->weights || !answer || !callback) {
        return EDGELLM_ERROR_ARGUMENT;
    }
    if (!ctx->scored_rows) {
        return EDGELLM_ERROR_EMPTY;
    }
    el_writer writer = {callback, user, answer, el_sentence_of(ctx)->text, ctx->cursor - 1u, 0};
    el_write(&writer, "{", 1);
    for (const el_field *field = el_fields; field < EL_FIELDS_END; field++) {
        if (field->opening) {
            el_write_comma(&writer);
            el_write_string(&writer, field->opening);
        }
        if (!field->flag_at || el_get_integer(&writer, field->flag_at, 1)) {
            el_write_field(&writer, field);
        }
        for (uint32_t i = 0; i < field->n_closed; i++) {
            el_write(&writer, "}", 1);
        }
    }
    el_write(&writer, "}", 1);
    return EDGELLM_OK;
}

EL_END_COMPACT

#endif
