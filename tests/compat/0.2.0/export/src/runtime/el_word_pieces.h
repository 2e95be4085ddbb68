/* SPDX-License-Identifier: MIT */
/* BERT's tokenizer. Each word is cut into the longest pieces that are tokens, from the left.
 *
 * It uses these tables: `decomposed` lists the characters that the normaliser replaces, by the
 * strings in `decompositions`. `classes` has the values below. A piece that begins a word is
 * spelled with a space before it. One that decodes to other text has a string of its own, after
 * those of the tokens, and `splits` gives its token. A word has at most `step_size` characters.
 */
#ifndef EL_WORD_PIECES_H
#define EL_WORD_PIECES_H

#include "el_bpe.h"

EL_BEGIN_COMPACT

enum { EL_PIECE_WORD, EL_PIECE_SPACE, EL_PIECE_ALONE, EL_PIECE_DROPPED, EL_PIECE_SYLLABLE };

/* Cuts the word in the window, and emits its pieces if asked. Returns zero if it cannot be cut. */
static int el_pieces_cut(el_bpe *word, int emits)
{
    const el_tokenizer *tables = word->tables;
    uint32_t start = 0;
    while (start < word->filled) {
        uint32_t end = word->filled + 1u;
        uint32_t found = EL_TEXT_NONE;
        while (found == EL_TEXT_NONE && --end > start + (start == 0)) {
            found = el_text_find(tables, word->bytes + start, end - start);
        }
        if (found == EL_TEXT_NONE) {
            return 0;
        }
        if (emits) {
            const uint32_t own = tables->n_tokens;
            found = found < own ? found : el_column_at(tables, &tables->splits, found - own);
            el_bpe_emit(word, found);
        }
        start = end;
    }
    return 1;
}

/* `fresh` counts the word's characters. */
static void el_pieces_end_word(el_bpe *word)
{
    if (word->fresh > word->tables->step_size || !el_pieces_cut(word, 0)) {
        el_bpe_emit(word, word->tables->unknown_token);
    } else {
        el_pieces_cut(word, 1);
    }
    word->filled = word->fresh = 0;
}

static void el_pieces_add_normalised(el_bpe *word, uint32_t character)
{
    const uint32_t kind = el_column_property(word->tables, &word->tables->classes, 3, character);
    if (kind == EL_PIECE_SPACE || kind == EL_PIECE_ALONE) {
        el_pieces_end_word(word);
    }
    if (kind == EL_PIECE_SPACE || kind == EL_PIECE_DROPPED) {
        return;
    }
    if (word->fresh++ < word->tables->step_size) {
        word->bytes[0] = ' ';
        word->filled += word->filled == 0;
        word->filled += el_utf8_write(word->bytes + word->filled, character);
    }
    if (kind == EL_PIECE_ALONE) {
        el_pieces_end_word(word);
    }
}

static void el_pieces_add(el_bpe *word, uint32_t character)
{
    const el_tokenizer *tables = word->tables;
    const uint32_t rank = el_column_rank(tables, &tables->decomposed, character);
    if (rank > 0 && el_column_at(tables, &tables->decomposed, rank - 1) == character) {
        const el_string text =
            el_text_string(tables, el_column_at(tables, &tables->decompositions, rank - 1));
        uint32_t at = 0;
        while (at < text.size) {
            el_pieces_add_normalised(word, el_utf8_read(text.bytes + at, &at));
        }
    } else if (el_column_property(tables, &tables->classes, 3, character) == EL_PIECE_SYLLABLE) {
        const uint32_t index = character - 0xAC00u; /* Hangul: 21 vowels, and 28 ways to end */
        el_pieces_add_normalised(word, 0x1100u + index / (21u * 28u));
        el_pieces_add_normalised(word, 0x1161u + index / 28u % 21u);
        if (index % 28u) {
            el_pieces_add_normalised(word, 0x11A7u + index % 28u);
        }
    } else {
        el_pieces_add_normalised(word, character);
    }
}

EL_END_COMPACT

#endif
