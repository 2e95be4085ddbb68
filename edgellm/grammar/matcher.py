"""Which tokens may come next. runtime/grammar/el_matcher.h does the same on the device."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgellm.grammar.automaton import END, Automaton
from edgellm.grammar.paths import Action, Edge
from edgellm.grammar.tokens import Token, TokenTable
from edgellm.graph.numerics import Ints


class Place(NamedTuple):
    state: int
    counters: tuple[int, ...]


@dataclass(frozen=True)
class Options:
    """With no tokens, the answer is over. With `forced`, the model has no say in the next one.

    Stop tokens are options only where the whole answer is a number that could also go on.
    """

    tokens: Ints  # in ascending order
    forced: int | None


class Matcher:
    def __init__(self, automaton: Automaton, table: TokenTable) -> None:
        self._states, self._table = automaton.states, table
        self._forces = not automaton.is_spaced
        groups = self._table.literal + self._table.plain + self._table.other
        self.texts = {token.id: token.text for token in groups}
        self.texts |= dict.fromkeys(self._table.stops, b"")
        self.stops = np.array(self._table.stops, np.int64)
        self.start = Place(0, (0,) * automaton.n_counters)
        self._plain_ids = np.array([token.id for token in self._table.plain], np.int64)
        self._plain_sizes = np.array([len(token.text) for token in self._table.plain], np.int64)
        self.options = lru_cache(maxsize=2048)(self._options)
        self._open = lru_cache(maxsize=8192)(self._open_edges)

    def after(self, place: Place, token: int) -> Place:
        """`token` is one of the options at `place`."""
        reached = self._walk(place, self.texts[token])
        assert reached
        return reached

    def accepts(self, text: bytes) -> bool:
        """Whether the text is a whole answer."""
        place = self._walk(self.start, text)
        return place is not None and END in self._open(place)

    def next_bytes(self, text: bytes) -> list[int]:
        place = self._walk(self.start, text)
        return sorted(self._open(place)) if place else []

    def _walk(self, place: Place, text: bytes) -> Place | None:
        """None if no answer continues so."""
        for byte in text:
            edge = self._open(place).get(byte)
            if edge is None or edge.rule.action == Action.ACCEPT:
                return None
            counters, index = place.counters, edge.rule.counter
            if edge.rule.action:
                count = counters[index] + 1 if edge.rule.action == Action.COUNT else 0
                counters = (*counters[:index], count, *counters[index + 1 :])
            place = Place(edge.target, counters)
        return place

    def _open_edges(self, place: Place) -> dict[int, Edge]:
        return {
            byte: edge
            for edge in self._states[place.state]
            if edge.rule.least <= place.counters[edge.rule.counter] <= edge.rule.most
            for byte in range(edge.low, edge.high + 1)
        }

    def _options(self, place: Place) -> Options:
        literal = self._fitting(place, self._table.literal)
        tokens = [np.array([token.id for token in literal], np.int64)]
        rules = [edge.rule for edge in self._open(place).values() if edge.rule.text_limit]
        if rules:
            starts = [rule for rule in rules if rule.action == Action.COUNT]
            room = max((r.text_limit - place.counters[r.counter] for r in starts), default=0)
            other = [token.id for token in self._fitting(place, self._table.other)]
            tokens += [self._plain_ids[self._plain_sizes <= room], np.array(other, np.int64)]
        if literal and END in self._open(place):
            tokens.append(self.stops)
        longest = max(
            literal if self._forces else [], key=lambda token: len(token.text), default=None
        )
        forced = longest and len(longest.text) <= self._forced_bytes(place, len(longest.text))
        return Options(np.sort(np.concatenate(tokens)), longest.id if longest and forced else None)

    def _fitting(self, place: Place, tokens: tuple[Token, ...]) -> list[Token]:
        first = self._open(place)
        return [t for t in tokens if t.text[0] in first and self._walk(place, t.text)]

    def _forced_bytes(self, place: Place | None, limit: int) -> int:
        """How many of the next `limit` bytes have no alternative."""
        count = 0
        while count < limit and place and len(only := self._open(place)) == 1:
            place, count = self._walk(place, bytes(only)), count + 1
        return count
