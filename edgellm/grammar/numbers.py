"""Finds the numbers of a sentence, in digits or in English words, as el_numbers.h does."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from edgellm.tokenizer.words import MAX_LETTERS, is_digits

MAX_DIGITS = 12  # so that a million times a number still fits 63 bits


class Kind(IntEnum):
    OTHER = 0
    DIGITS = 1
    UNIT = 2  # zero to nine
    TEEN = 3
    TENS = 4
    HUNDRED = 5
    SCALE = 6
    AND = 7
    MINUS = 8
    POINT = 9
    A = 10
    HALF = 11


_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
_ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh
twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"""
SMALL = _SMALL.split()
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]

NUMBER_WORDS: dict[str, tuple[Kind, int]] = {
    **{
        word: (Kind.UNIT if value < 10 else Kind.TEEN, value)
        for words in (SMALL, _ORDINALS.split())
        for value, word in enumerate(words)
        if word != "second"  # "a thirty second timer"
    },
    **{word: (Kind.TENS, 20 + 10 * index) for index, word in enumerate(TENS)},
    "twentieth": (Kind.TENS, 20),
    "thirtieth": (Kind.TENS, 30),
    "hundred": (Kind.HUNDRED, 100),
    "thousand": (Kind.SCALE, 1000),
    "million": (Kind.SCALE, 1_000_000),
    "and": (Kind.AND, 0),
    "minus": (Kind.MINUS, 0),
    "negative": (Kind.MINUS, 0),
    "point": (Kind.POINT, 0),
    "a": (Kind.A, 0),
    "half": (Kind.HALF, 0),
}
_BELOW_HUNDRED = (Kind.UNIT, Kind.TEEN, Kind.TENS)
_IN_DIGITS = re.compile(r"-?([0-9]*|[0-9]{1,3}(,[0-9]{3})+)(\.[0-9]+)?")


class Phrase(NamedTuple):
    """The words from `first` to `end` say digits / 10^places. None is no number, such as 9:30."""

    first: int
    end: int
    digits: int | None
    places: int

    def scaled(self, decimals: int) -> int | None:
        """In units of 10^-decimals, if it is a whole number of them."""
        if self.digits is None:
            return None
        whole, rest = divmod(self.digits * 10**decimals, 10**self.places)
        return None if rest else whole


def find_numbers(words: Sequence[str]) -> list[Phrase]:
    """From left to right, each as long as it can be: "nine thirty" is two numbers."""
    kinds = [
        (Kind.DIGITS, 0) if is_digits(word) else NUMBER_WORDS.get(word, (Kind.OTHER, 0))
        for word in words
    ] + [(Kind.OTHER, 0)] * 3
    found, at = [], 0
    while at < len(words):
        first = at + (kinds[at][0] == Kind.MINUS)
        if kinds[first][0] == Kind.DIGITS:
            end, digits, places = _in_digits(words[first], kinds, first + 1)
        else:
            end, digits, places = _in_words(kinds, first)
        if end == first:
            at += 1
            continue
        if digits is not None and not places:
            end, digits, places = _fraction(kinds, end, digits)
        found.append(Phrase(at, end, -digits if digits and first > at else digits, places))
        at = end
    return found


def _in_digits(word: str, kinds: list[tuple[Kind, int]], end: int) -> tuple[int, int | None, int]:
    figures = re.sub("[^0-9]", "", word)
    if len(figures) > MAX_DIGITS or len(word) > MAX_LETTERS or not _IN_DIGITS.fullmatch(word):
        return end, None, 0
    digits = -int(figures) if word[0] == "-" else int(figures)
    if kinds[end][0] in (Kind.HUNDRED, Kind.SCALE):
        end, digits = end + 1, digits * kinds[end][1]
    return end, digits, len(word.partition(".")[2])


def _in_words(kinds: list[tuple[Kind, int]], at: int) -> tuple[int, int, int]:
    total, group, scale, last = 0, 0, 10**9, Kind.OTHER
    while True:
        kind, value = kinds[at]
        opening = last in (Kind.OTHER, Kind.HUNDRED, Kind.SCALE, Kind.AND)
        if kind in _BELOW_HUNDRED and (opening or (last == Kind.TENS and kind == Kind.UNIT)):
            group += value
        elif kind == Kind.HUNDRED and group < 100 and last != Kind.SCALE:
            group = 100 * (1 if last == Kind.OTHER else group)
        elif kind == Kind.SCALE and value < scale and last != Kind.SCALE:
            total, group, scale = total + value * (1 if last == Kind.OTHER else group), 0, value
        elif not (
            kind == Kind.AND
            and last in (Kind.HUNDRED, Kind.SCALE)
            and kinds[at + 1][0] in _BELOW_HUNDRED
        ):
            return at, total + group, 0
        at, last = at + 1, kind


def _fraction(kinds: list[tuple[Kind, int]], at: int, digits: int) -> tuple[int, int | None, int]:
    """After a whole number: "and a half", or "point" and its figures."""
    sign, places = -1 if digits < 0 else 1, 0
    if abs(digits) >= 10**MAX_DIGITS:
        return at, digits, 0
    if [kind for kind, _ in kinds[at : at + 3]] == [Kind.AND, Kind.A, Kind.HALF]:
        return at + 3, 10 * digits + 5 * sign, 1
    if kinds[at][0] != Kind.POINT or not Kind.DIGITS <= kinds[at + 1][0] <= Kind.TENS:
        return at, digits, 0
    while kinds[at + 1][0] == Kind.UNIT and places < 6:
        at, digits, places = at + 1, 10 * digits + sign * kinds[at + 1][1], places + 1
    if Kind.DIGITS <= kinds[at + 1][0] <= Kind.TENS:  # "two point twenty": better unread than wrong
        return at + 2, None, 0
    return at + 1, digits, places


def spell(value: int) -> list[str]:
    """The words of a whole number below a thousand million."""
    if value < 0:
        return ["minus", *spell(-value)]
    if value < 20:
        return [SMALL[value]]
    if value < 100:
        return [TENS[value // 10 - 2], *(spell(value % 10) if value % 10 else [])]
    name = "hundred" if value < 1000 else "thousand" if value < 10**6 else "million"
    count, rest = divmod(value, NUMBER_WORDS[name][1])
    return [*spell(count), name, *(["and"] * (rest < 100) + spell(rest) if rest else [])]
