"""Unicode tables for the C tokenizer, found by asking the `tokenizers` library.

Its regular expressions, its digit test and its normalizer each follow their own version of Unicode,
and none need be Python's. Asking them keeps the device equal to the host.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

END = 0x110000
SYLLABLES = range(0xAC00, 0xD7A4)  # Hangul, which the C code composes by arithmetic
_JOINING_JAMO = (*range(0x1161, 0x1176), *range(0x11A8, 0x11C3))
_LOWEST_MARK, _HIGHEST_MARK = "\u0334", "\u0345"  # of combining classes 1 and 240


class CharacterClass(IntEnum):
    """As in templates/runtime/text/el_text_split.h."""

    OTHER = 0
    LETTER = 1
    NUMBER = 2
    SPACE = 3
    NEWLINE = 4
    DIGIT = 5
    END = 6
    UPPER = 7
    LOWER = 8
    MARK = 9


@dataclass(frozen=True)
class NormalForm:
    """See templates/runtime/text/el_nfc.h."""

    marks: list[int]
    decompositions: dict[str, str]
    compositions: list[tuple[int, int, int]]  # first, second and composite, ascending


def class_ranges(*, newlines: bool, digits: bool, marks: bool = False) -> list[int]:
    """Entries of (a range's first character << 3 | class).

    The first two flags add those classes, and `marks` counts combining marks as letters.
    """
    classes = _regex_classes().copy()
    if marks:
        classes[_matching(r"\p{M}")] = CharacterClass.LETTER
    if newlines:
        classes[[ord("\r"), ord("\n")]] = CharacterClass.NEWLINE
    if digits:
        classes[_digits()] = CharacterClass.DIGIT
    return ranges(classes, 3)


def cased_ranges() -> list[int]:
    """The same with four bits for the class, which tells capitals, small letters and marks."""
    classes = _regex_classes().copy()
    classes[[ord("\r"), ord("\n")]] = CharacterClass.NEWLINE
    classes[_matching(r"[\p{Lu}\p{Lt}]")] = CharacterClass.UPPER
    classes[_matching(r"\p{Ll}")] = CharacterClass.LOWER
    classes[_matching(r"\p{M}")] = CharacterClass.MARK
    return ranges(classes, 4)


@cache
def normal_form() -> NormalForm:
    from tokenizers.normalizers import NFC, NFD

    compose, decompose = NFC().normalize_str, NFD().normalize_str
    characters = [c for c in assigned() if c >= "\x80" and ord(c) not in SYLLABLES]
    parts = dict(zip(characters, decompose("\0".join(characters)).split("\0"), strict=True))
    decompositions = {whole: text for whole, text in parts.items() if text != whole}
    compositions = sorted(
        (ord(compose(text[:-1])), ord(text[-1]), ord(whole))
        for whole, text in decompositions.items()
        if compose(text) == whole
    )
    marks = np.zeros(END, np.uint32)
    marks[[*_JOINING_JAMO, *(second for _, second, _ in compositions)]] = 1

    # The highest mark moves behind the lowest unless a base stands between them.
    plain = [c for c in characters if c not in decompositions]
    probes = decompose("\0".join(_HIGHEST_MARK + c + _LOWEST_MARK for c in plain)).split("\0")
    moved = (c for c, probe in zip(plain, probes, strict=True) if probe[0] != _HIGHEST_MARK)
    ordered = decompose("".join(moved))
    marks[ord(ordered[0])] = 2
    for before, mark in pairwise(ordered):
        marks[ord(mark)] = marks[ord(before)] + (decompose(mark + before) != mark + before)
    return NormalForm(ranges(marks, 8), decompositions, compositions)


@cache
def assigned() -> str:
    """Every character of the planes that hold more than private use."""
    return "".join(map(chr, chain(range(0xD800), range(0xF900, 0x40000), range(0xE0000, 0xE1000))))


@cache
def _matching(pattern: str) -> NDArray[np.int64]:
    """The characters of one class of a regular expression."""
    from tokenizers import Regex
    from tokenizers.pre_tokenizers import Split

    runs = Split(Regex(f"{pattern}+"), "removed", invert=True).pre_tokenize_str(assigned())
    return np.array([ord(character) for run, _ in runs for character in run])


@cache
def _regex_classes() -> NDArray[np.uint32]:
    classes = np.zeros(END + 1, np.uint32)
    classes[END] = CharacterClass.END
    classes[_matching(r"\p{L}")] = CharacterClass.LETTER
    classes[_matching(r"\p{N}")] = CharacterClass.NUMBER
    classes[_matching(r"\s")] = CharacterClass.SPACE
    return classes


@cache
def _digits() -> list[int]:
    from tokenizers.pre_tokenizers import Digits

    # Runs of digits alternate with the rest, which comes first.
    runs = Digits(individual_digits=False).pre_tokenize_str(assigned())[1::2]
    return [ord(digit) for run, _ in runs for digit in run]


def ranges(values: NDArray[np.uint32], bits: int) -> list[int]:
    starts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])
    return (starts << bits | values[starts]).tolist()
