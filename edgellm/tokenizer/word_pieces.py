"""BERT's normalizer and pre-tokenizer as tables, found by asking the `tokenizers` library.

See templates/runtime/text/el_word_pieces.h.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache

import numpy as np

from edgellm.tokenizer.unicode import END, SYLLABLES, assigned, ranges

# What `assigned` leaves out, in runs whose characters are all treated alike.
_OTHER_RUNS = (
    (0xE000, 0xF900),
    (0x40000, 0xE0000),
    (0xE1000, 0xF0000),
    (0xF0000, 0xFFFFE),
    (0x100000, 0x10FFFE),
)


class PieceClass(IntEnum):
    WORD = 0
    SPACE = 1
    ALONE = 2
    DROPPED = 3
    SYLLABLE = 4


@dataclass(frozen=True)
class CharacterTables:
    classes: list[int]  # entries of (a range's first character << 3 | class)
    replacements: dict[str, str]  # by ascending character


@cache
def character_tables(
    clean_text: bool, handle_chinese_chars: bool, strip_accents: bool | None, lowercase: bool
) -> CharacterTables:
    from tokenizers.normalizers import BertNormalizer
    from tokenizers.pre_tokenizers import BertPreTokenizer

    normalize = BertNormalizer(
        clean_text, handle_chinese_chars, strip_accents, lowercase
    ).normalize_str
    characters = assigned()
    pieces = [
        piece for piece, _ in BertPreTokenizer().pre_tokenize_str("a".join(["", *characters, ""]))
    ]
    classes = np.zeros(END, np.uint32)
    classes[list(map(ord, set(characters) - set("".join(pieces))))] = PieceClass.SPACE
    classes[[ord(piece) for piece in pieces if piece[0] != "a"]] = PieceClass.ALONE

    # No character becomes a full stop, so that can stand between them.
    others = characters.replace(".", "")
    replacements = {}
    for character, result in zip(others, normalize(".".join(others)).split("."), strict=True):
        if result == character:
            continue
        known = {"": PieceClass.DROPPED, " ": PieceClass.SPACE, f" {character} ": PieceClass.ALONE}
        if result in known:
            classes[ord(character)] = known[result]
        elif ord(character) in SYLLABLES:
            classes[ord(character)] = PieceClass.SYLLABLE
        else:
            replacements[character] = result
    for first, end in _OTHER_RUNS:
        classes[first:end] = PieceClass.WORD if normalize(chr(first)) else PieceClass.DROPPED
    return CharacterTables(ranges(classes, 3), replacements)
