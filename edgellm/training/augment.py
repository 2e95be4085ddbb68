"""More sentences than the examples hold: varied ones, which keep their answer, and new ones."""

import random
import string
from collections import defaultdict
from collections.abc import Mapping, Sequence

from edgellm.grammar.heads import Heads
from edgellm.grammar.numbers import spell
from edgellm.grammar.shapes import Number
from edgellm.training.labels import Part, Row

# Chances for a span, and then for a word.
_SWAP, _STRANGE, _NEW_NUMBER = 0.4, 0.1, 0.7
_DROP, _NEIGHBOUR, _TYPO, _INSERT = 0.04, 0.06, 0.02, 0.02
_BESIDE_SPANS = 0.4  # of those chances: the words around a span are what marks its ends
_ENOUGH_VALUES = 30  # with fewer, a value may come from another kind of command


class Augmenter:
    def __init__(
        self,
        rows: Sequence[Row],
        heads: Heads,
        lexicon: Sequence[str],
        neighbours: Mapping[str, Sequence[str]],
        rng: random.Random,
    ) -> None:
        """`lexicon` has words on any subject, and `neighbours` words of a like meaning."""
        self.rows, self.heads, self.neighbours, self.rng = rows, heads, neighbours, rng
        self.lexicon = lexicon
        self.running_words = [word for row in rows for word in row.words]
        self.values: dict[tuple[int, object], list[tuple[str, ...]]] = defaultdict(list)
        self.alike: dict[tuple[int, ...] | None, list[Row]] = defaultdict(list)
        for row in rows:
            self.alike[kind := row.kind(heads)].append(row)
            for part in row.parts:
                if part.slot is not None:
                    self.values[part.slot, kind].append(part.words)
                    self.values[part.slot, None].append(part.words)
        # A slot whose values seldom repeat, such as a title, must be found by its surroundings.
        self.openness = {key: len(set(own)) / len(own) for key, own in self.values.items()}

    def vary(self, row: Row) -> tuple[list[str], list[int]]:
        """Words and tags of a sentence with the same outcomes."""
        words: list[str] = []
        tags: list[int] = []
        kind, has_spans = row.kind(self.heads), len(row.parts) > 1
        for part in row.parts:
            if part.slot is None:
                own = self._noisy(part.words, _BESIDE_SPANS if has_spans else 1)
                tags += [0] * len(own)
            else:
                own = self._value(part.words, part.slot, kind)
                tags += [1 + 2 * part.slot] + [2 + 2 * part.slot] * (len(own) - 1)
            words += own
        return (words, tags) if words else ([self.rng.choice(self.running_words)], [0])

    def invent(self) -> list[str]:
        """A sentence whose answer only a teacher can tell."""
        rng = self.rng
        row = rng.choice(self.rows)
        words, draw = row.words, rng.random()
        if draw < 0.6:
            other = rng.choice(self.alike[row.kind(self.heads)] if draw < 0.35 else self.rows).words
            words = words[: rng.randint(1, len(words))] + other[rng.randrange(len(other)) :]
        strange = 0.4 if draw > 0.9 else 0.03
        return [
            self._stranger()
            if (chance := rng.random()) < strange
            else rng.choice(self.neighbours.get(word) or [word])
            if chance < strange + 0.25
            else word
            for word in words
        ]

    def babble(self) -> Row:
        """Words in no order, which ask for nothing."""
        rng, familiar = self.rng, 0.5 * self.rng.random()
        words = [
            rng.choice(self.running_words) if rng.random() < familiar else self._stranger()
            for _ in range(rng.randint(1, 10))
        ]
        return Row((Part(tuple(words)),), None)

    def _noisy(self, words: Sequence[str], strength: float) -> list[str]:
        rng, result = self.rng, []
        for word in words:
            draw = rng.random() / strength
            if draw > _DROP + _NEIGHBOUR + _TYPO + _INSERT:
                result.append(word)
            elif draw < _NEIGHBOUR:
                result.append(rng.choice(self.neighbours.get(word) or [word]))
            elif draw < _NEIGHBOUR + _TYPO:
                result.append(self._mistype(word))
            elif draw < _NEIGHBOUR + _TYPO + _INSERT:
                result += rng.sample([word, self._stranger()], 2)
        return result

    def _value(self, words: Sequence[str], slot: int, kind: object) -> list[str]:
        rng, item = self.rng, self.heads.slots[slot].item
        if isinstance(item, Number):
            return self._number(item) if rng.random() < _NEW_NUMBER else list(words)
        if rng.random() < _SWAP:
            own = self.values[slot, kind]
            words = rng.choice(own if len(own) >= _ENOUGH_VALUES else self.values[slot, None])
        strange = _STRANGE * self.openness[slot, None]
        return [
            word
            if (draw := rng.random()) > 3 * strange
            else self._stranger()
            if draw < strange
            else self._mistype(word)
            if draw < 1.5 * strange
            else rng.choice(self.neighbours.get(word) or [word])
            for word in words
        ]

    def _number(self, shape: Number) -> list[str]:
        """Now and then it is out of bounds, since such a number must be found to be refused."""
        rng, scale = self.rng, 10**shape.decimals
        reach = 10 ** rng.choice((1, 2, 2, 3, 4))
        low, high = shape.low // scale, shape.high // scale
        centre = min(max(low, 0), high)
        if rng.random() < 0.1:
            low, high = centre - reach // 4, centre + reach
        whole = rng.randint(max(low, centre - reach // 4), min(high, centre + reach))
        tenths = rng.randrange(1, 10) if shape.decimals and rng.random() < 0.3 else 0
        if rng.random() < 0.5 or abs(whole) >= 10**9:
            return [f"{whole}.{tenths}" if tenths else str(whole)]
        fraction = ["and", "a", "half"] if tenths == 5 else ["point", *spell(tenths)]
        return spell(whole) + (fraction if tenths else [])

    def _stranger(self) -> str:
        rng = self.rng
        if self.lexicon and rng.random() < 0.8:
            return rng.choice(self.lexicon)
        letters, first = ("tnshrdlcmwfgypbvktnsr", "aeioueaeuy"), rng.randrange(2)
        return "".join(rng.choice(letters[(first + i) % 2]) for i in range(rng.randint(3, 7)))

    def _mistype(self, word: str) -> str:
        if len(word) < 4 or not word.isalpha():
            return word
        rng = self.rng
        at = rng.randrange(1, len(word) - 1)
        first, second, other = word[at], word[at + 1], rng.choice(string.ascii_lowercase)
        slips = (second, first, second + first, first * 2 + second, other + second, first + other)
        return word[:at] + rng.choice(slips) + word[at + 2 :]
