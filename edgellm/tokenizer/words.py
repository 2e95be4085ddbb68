"""An encoder's view of a sentence: its words, and the rows of the embedding that each adds up.

templates/runtime/commands/el_words.h is the same on the device. docs/encoders.md has the rules.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_LETTERS = 24  # of a word; later ones make no difference
MAX_PIECES, _FIRST_GRAMS, _LAST_GRAMS = 4, 4, 3
FEATURES = MAX_PIECES + _FIRST_GRAMS + _LAST_GRAMS + 1  # the last is a number's form
NO_FEATURE = -1
CONTINUES = "##"  # before a piece that does not start its word

# Each kind of hash starts from its own value.
_WORD, _CONTINUATION, _GRAM, _FORM = (0x811C9DC5 + kind for kind in range(4))
_FNV_PRIME = 0x01000193

_FOLDED = {
    **{code: code + 32 for code in (*range(0x41, 0x5B), *range(0xC0, 0xD7), *range(0xD8, 0xDF))},
    **{code: code + 32 for code in (*range(0x391, 0x3AA), *range(0x410, 0x430))},
    **{code: code + 80 for code in range(0x400, 0x410)},
    0x2019: ord("'"),
    0x2212: ord("-"),
}
_LETTER = "a-z\u00c0-\u1fff\uac00-\ud7a3"
_GAP = "\x00-\\ !\"'(),\\-.;?\x7f-\xa1\xab\xbb\xbf\u2000-\u206f\u3000-\u3002\ufeff"
_WORDS = re.compile(
    rf"(?:(?<![{_LETTER}0-9.])-?\.?)?[0-9]+(?:[.,:][0-9]+)*"
    rf"|(?:(?<=[{_LETTER}])')?[{_LETTER}]+"
    rf"|[^{_GAP}]"
)


class Word(NamedTuple):
    text: str  # in lower case
    start: int  # in characters
    end: int


def split_words(text: str) -> list[Word]:
    """Runs of letters, numbers in digits, and single symbols. Punctuation only parts them."""
    return [Word(m[0], m.start(), m.end()) for m in _WORDS.finditer(text.translate(_FOLDED))]


def is_digits(word: str) -> bool:
    return "0" <= word[-1:] <= "9"


def word_hash(text: str, start: int = _WORD) -> int:
    """FNV-1a, over code points."""
    for letter in text[:MAX_LETTERS]:
        start = (start ^ ord(letter)) * _FNV_PRIME & 0xFFFFFFFF
    return start


def piece_hash(piece: str) -> int:
    if piece.startswith(CONTINUES):
        return word_hash(piece[len(CONTINUES) :], _CONTINUATION)
    return word_hash(piece)


@dataclass(frozen=True)
class Vocabulary:
    """The embedding has `piece_rows` rows for pieces, used or not, and then the buckets."""

    pieces: tuple[str, ...]  # in the order of their hashes, by which a device finds them
    piece_rows: int
    buckets: int  # a power of two

    @classmethod
    def of(cls, wanted: Iterable[str], piece_rows: int, buckets: int) -> "Vocabulary":
        """The first of `wanted` that there is room for."""
        by_hash: dict[int, str] = {}
        for piece in wanted:
            if len(by_hash) == piece_rows:
                break
            by_hash.setdefault(piece_hash(piece), piece)
        return cls(tuple(by_hash[key] for key in sorted(by_hash)), piece_rows, buckets)

    @property
    def size(self) -> int:
        return self.piece_rows + self.buckets

    @cached_property
    def rows(self) -> dict[int, int]:
        """By a piece's hash."""
        return {piece_hash(piece): row for row, piece in enumerate(self.pieces)}

    def features(self, word: str) -> list[int]:
        """FEATURES rows, of which the last ones are NO_FEATURE."""
        word = word[:MAX_LETTERS]
        marked, count = f"\x01{word}\x02", len(word)
        hashes = [
            word_hash(marked[at : at + 3], _GRAM)
            for at in range(count)
            if at < _FIRST_GRAMS or at >= count - _LAST_GRAMS
        ]
        if is_digits(word):
            hashes.append(word_hash(re.sub("[0-9]", "0", word), _FORM))
        found = self._pieces(word)
        found += [self.piece_rows + (each >> 12) % self.buckets for each in hashes]
        return found + [NO_FEATURE] * (FEATURES - len(found))

    def encode(self, words: Iterable[Word]) -> NDArray[np.int64]:
        """[words, FEATURES]. A text with no words counts as one word with no features."""
        rows = [self.features(word.text) for word in words]
        return np.array(rows or [[NO_FEATURE] * FEATURES], np.int64)

    def _pieces(self, word: str) -> list[int]:
        """Each is the longest that fits. A letter that starts none is passed over."""
        found: list[int] = []
        at, rows = 0, self.rows
        while at < len(word) and len(found) < MAX_PIECES:
            state, row, following = _CONTINUATION if at else _WORD, None, at + 1
            for end, letter in enumerate(word[at:], at + 1):
                state = (state ^ ord(letter)) * _FNV_PRIME & 0xFFFFFFFF
                if state in rows:
                    row, following = rows[state], end
            if row is not None:
                found.append(row)
            at = following
        return found
