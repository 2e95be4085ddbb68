/* SPDX-License-Identifier: MIT */
/* Every frame begins with a zero, which nobody types, so bytes outside frames are a person's.
 * The terminal never speaks first: a host that echoes would then keep it talking to itself. */
#include "terminal.h"

#include "commands.h"
#include "frame.h"
#include "port.h"
#include "server.h"

#if MODEL_TAKES_TEXT

#ifndef TERMINAL_MAX_TOKENS
#define TERMINAL_MAX_TOKENS 256u
#endif
#ifndef TERMINAL_LINE_SIZE
#define TERMINAL_LINE_SIZE 200u
#endif

enum { KEY_CTRL_C = 0x03, KEY_ESCAPE = 0x1B, KEY_DELETE = 0x7F };

typedef enum {
    TYPING,
    AFTER_ESCAPE,   /* an arrow key, say: ESC, then '[' or 'O', then up to a letter or '~' */
    IN_ESCAPE,
    AFTER_ZERO,     /* a frame, or else a stray zero that two line ends make up for */
    AFTER_ZERO_AND_LINE_END,
    IN_FRAME
} terminal_mode;

static char line[TERMINAL_LINE_SIZE];
static size_t line_size;
static terminal_mode mode;
static uint8_t after_return, overflowed, conversing;

/* A port that does not define this cannot interrupt an answer. */
__attribute__((weak)) int port_poll(void)
{
    return -1;
}

/* Leaves out control characters, so that a model can neither start a frame nor steer a terminal. */
static void show(const char *text, size_t size)
{
    for (const uint8_t *byte = (const uint8_t *)text; size > 0u; byte++, size--) {
        if (*byte == '\n') {
            port_write((const uint8_t *)"\r\n", 2u);
        } else if (*byte == 0xC2u && size > 1u && byte[1] < 0xA0u) { /* U+0080 to U+009F */
            byte++;
            size--;
        } else if ((*byte >= ' ' && *byte != KEY_DELETE) || *byte == '\t') {
            port_write(byte, 1u);
        }
    }
}
#define SAY(literal) show(literal, sizeof literal - 1u)

#if MODEL_HAS_SCHEMA

#if MODEL_IS_ENCODER
static int show_piece(void *user, const char *text, size_t size)
{
    (void)user;
    show(text, size);
    return 0;
}
#endif

/* An answer to a schema is short, and each line is a request of its own. */
static int reply(MODEL(context) *model)
{
    MODEL(answer) *result = commands_answer();
    const int status = MODEL(generate_answer)(model, NULL, result, NULL, NULL);
    if (status >= 0) {
        const uint32_t percent = result->confidence * 100u / EDGELLM_ONE;
        const char digits[] = {(char)('0' + percent / 100u), '.', (char)('0' + percent / 10u % 10u),
            (char)('0' + percent % 10u)};
#if MODEL_IS_ENCODER
        if (!result->accepted) {
            SAY("Not accepted: ");
        }
        MODEL(answer_json)(model, result, show_piece, NULL);
#else
        size_t size = 0;
        while (size < sizeof result->json && result->json[size] != 0) {
            size++;
        }
        show(result->json, size);
#endif
        SAY("\nConfidence: ");
        show(digits, sizeof digits);
    }
    return status;
}

#else

/* What is typed during an answer is dropped. */
static int is_interrupted(void)
{
    for (int byte; (byte = port_poll()) >= 0;) {
        if (byte == 0 || byte == KEY_CTRL_C) {
            mode = byte == 0 ? AFTER_ZERO : TYPING;
            return 1;
        }
    }
    return 0;
}

static int show_generated(void *user, const char *text, size_t size)
{
    (void)user;
    show(text, size);
    return is_interrupted();
}

static int reply(MODEL(context) *model)
{
    conversing = 1u;
    return MODEL(generate_text)(model, NULL, TERMINAL_MAX_TOKENS, NULL, show_generated, NULL);
}

#endif

static int feed_line(MODEL(context) *model)
{
#if MODEL_HAS_CHAT
    if (conversing) {
        const int status = MODEL(feed_turn)(model, NULL, line, line_size);
        if (status != EDGELLM_ERROR_FULL) {
            return status;
        }
        SAY("[the context is full, so a new chat begins]\n");
    }
    MODEL(reset)(model);
    return MODEL(feed_turn)(model, NULL, line, line_size);
#else
    MODEL(reset)(model);
    return MODEL(feed_text)(model, line, line_size);
#endif
}

static void answer(void)
{
    MODEL(context) *model = commands_model();
    int status;
    if (model->weights == NULL) {
        SAY("[the model did not start; `edgellm verify` says why]");
        return;
    }
    server_end_session();
    MODEL(set_observer)(model, NULL, NULL);
    status = feed_line(model);
    status = status < 0 ? status : reply(model);
    if (status == EDGELLM_ERROR_FULL) {
        SAY(" [the context is full]");
    } else if (status == EDGELLM_ERROR_TEXT) {
        SAY("[set the terminal to UTF-8]");
    } else if (status < 0) {
        SAY("[this model cannot answer that]");
    }
}

/* ModemManager tries short AT commands on every new serial port. */
static int is_modem_command(void)
{
    int matches = line_size >= 2u && line_size < 32u && line[0] == 'A' && line[1] == 'T';
    for (size_t i = 2; i < line_size; i++) {
        matches = matches && line[i] != ' ' && (line[i] < 'a' || line[i] > 'z');
    }
    return matches;
}

static void clear_line(void)
{
    line_size = 0u;
    overflowed = 0u;
}

static void end_line(void)
{
    SAY("\n");
    if (overflowed) {
        SAY("[the line is too long]");
    } else if (line_size == 0u) {
        SAY("edgellm, with the model '" SERVED_NAME "'. Type a line. Ctrl-C stops an answer");
#if MODEL_HAS_CHAT
        SAY(", and at the prompt begins a new chat");
#endif
        SAY(".");
    } else if (!is_modem_command()) {
        answer();
    }
    SAY("\n> ");
    clear_line();
}

static void edit_line(uint8_t byte)
{
    if (byte == '\b' || byte == KEY_DELETE) {
        if (line_size > 0u) {
            while (--line_size > 0u && ((uint8_t)line[line_size] & 0xC0u) == 0x80u) {
            }
            port_write((const uint8_t *)"\b \b", 3u);
        }
    } else if (byte == KEY_CTRL_C) {
        conversing = 0u;
        clear_line();
        SAY("^C\n> ");
    } else if (byte == KEY_ESCAPE) {
        mode = AFTER_ESCAPE;
    } else if (byte >= ' ' || byte == '\t') {
        if (line_size < sizeof line) {
            line[line_size++] = (char)byte;
            port_write(&byte, 1u);
        } else {
            overflowed = 1u;
        }
    }
}

uint8_t terminal_receive(uint8_t byte)
{
    const int ends_line = byte == '\r' || byte == '\n';
    const int repeats_line_end = byte == '\n' && after_return;
    after_return = byte == '\r';
    if (byte == 0u || byte == FRAME_MARKER) {
        mode = byte == 0u ? AFTER_ZERO : IN_FRAME;
        clear_line();
    } else if (mode == IN_FRAME || repeats_line_end) {
        return byte;
    } else if (mode == AFTER_ZERO) {
        mode = ends_line ? AFTER_ZERO_AND_LINE_END : mode;
    } else if (ends_line) {
        mode = TYPING;
        end_line();
        return mode == AFTER_ZERO ? 0u : byte;
    } else if (mode == AFTER_ZERO_AND_LINE_END) {
        mode = AFTER_ZERO;
    } else if (mode == AFTER_ESCAPE) {
        mode = byte == '[' || byte == 'O' ? IN_ESCAPE : TYPING;
    } else if (mode == IN_ESCAPE) {
        mode = byte >= '@' ? TYPING : mode;
    } else {
        edit_line(byte);
    }
    return byte;
}

void terminal_after_frame(void)
{
    mode = TYPING;
    conversing = 0u;
}

#endif
