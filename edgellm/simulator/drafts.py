"""Drafts from the sequence itself, and how many are worth checking, as el_match.h makes them.

Drafts never change a token, only the number of passes. Chances and costs are fixed point.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edgellm.simulator.sampling import ONE

MAX_DRAFTS = 15  # EDGELLM_MAX_DRAFTS

_LONGEST_MATCH = 16
_COPY_LENGTH = 3  # a match this long is a copy, which may go on after an edit
_NEAR = 12  # a match so close after the last copy is likelier than another of its length
# How often a match is right, by its length and then by whether it is near. Each sequence starts
# from these and learns its own.
_MATCH_PERCENTS = (11, 32, 28, 52, 60, 68, 80, 85, 88, 92, 92, 95)


@dataclass
class Bet:
    """A pass as it is being planned. Its unit of cost is a pass of one row.

    `row_cost` is the arithmetic of a row. That of the first rows hides behind reading the weights.
    """

    row_cost: int
    rows: int = 1
    chance: int = ONE  # that every draft so far is right
    tokens: int = ONE  # expected
    cost: int = ONE

    def pays(self, chance: int, more_cost: int = 0) -> bool:
        """Whether one more draft raises the tokens that the pass gives for its cost."""
        cost = self._next_cost + more_cost
        return (self.chance * chance >> 16) * self.cost > cost * self.tokens

    def add(self, chance: int) -> None:
        self.chance = self.chance * chance >> 16
        self.tokens += self.chance
        self.cost += self._next_cost
        self.rows += 1

    @property
    def _next_cost(self) -> int:
        busy = min(self.rows * self.row_cost, ONE)
        return self.row_cost * max(busy * busy >> 16, self.row_cost) >> 16


def first_chances(percents: Sequence[int]) -> list[int]:
    return [percent * 655 for percent in percents]


def learnt(chance: int, is_right: bool) -> int:
    return chance + ((ONE - chance) >> 4) if is_right else chance - (chance >> 4)


class Matcher:
    """Finds what followed the sequence's latest tokens before, among its last `window`."""

    def __init__(self, window: int) -> None:
        self.is_known = False  # clear it when the sequence changes other than by `follow`
        self._window, self._chances = window, first_chances(_MATCH_PERCENTS)
        self._source = self._length = 0
        self._is_near = False
        self._copied: int | None = None

    def follow(self, tokens: Sequence[int]) -> None:
        """The sequence has gained its last token. Every match teaches, drafted or not."""
        if self.is_known and self._length:
            kind, is_right = self._kind(0), tokens[self._source] == tokens[-1]
            self._chances[kind] = learnt(self._chances[kind], is_right)
            if is_right:
                self._source += 1
                self._length = min(self._length + 1, _LONGEST_MATCH)
                return
            if self._length >= _COPY_LENGTH:
                self._copied = self._source
        self._find(tokens)

    def chance(self, n_drafts: int = 0) -> int:
        """Of the next token, if that many before it were right."""
        return self._chances[self._kind(n_drafts)] if self._length else 0

    def drafts(self, tokens: Sequence[int], row_cost: int, most: int) -> list[int]:
        bet, period = Bet(row_cost), len(tokens) - self._source
        drafts: list[int] = []
        while len(drafts) < most and bet.pays(chance := self.chance(len(drafts))):
            bet.add(chance)
            drafts.append(tokens[self._source + len(drafts) % period])
        return drafts

    def _kind(self, more: int) -> int:
        length = self._length + more
        rank = length - 1 if length < 4 else 3 if length < 6 else 4 if length < 12 else 5
        return 2 * rank + self._is_near

    def _find(self, tokens: Sequence[int]) -> None:
        """The longest match wins. Among equals, the first that is near, or else the latest."""
        first, last = max(len(tokens) - self._window, 0), tokens[-1]
        self._length, self.is_known = 0, True
        for source in range(len(tokens) - 1, first, -1):
            if tokens[source - 1] != last:
                continue
            most, length = min(source - first, _LONGEST_MATCH), 1
            while length < most and tokens[source - 1 - length] == tokens[-1 - length]:
                length += 1
            is_near = self._copied is not None and 0 <= source - self._copied < _NEAR
            if length + is_near > self._length:
                self._source, self._length, self._is_near = source, length, is_near
                if length == _LONGEST_MATCH:
                    return


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens the two begin with alike."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
