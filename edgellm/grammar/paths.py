"""Every spelling of a shape, as paths through a nondeterministic automaton over bytes.

Strings and arrays are loops with a counter, so the automaton does not grow with their lengths.
JSON has one parse, so all paths that share a prefix agree on the counters, and one set serves all.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from edgellm.errors import InputError
from edgellm.grammar.patterns import Choice, length
from edgellm.grammar.schema import MAX_LENGTH
from edgellm.grammar.shapes import AnyOf, Array, Constants, Number, Object, Shape, Text, indents

MAX_STATES = 200_000
MAX_LINKS = 250_000  # edges of all states: each optional field adds one to all those before it


class Action(IntEnum):
    NONE = 0
    CLEAR = 1  # the counter
    COUNT = 2
    ACCEPT = 3  # the walk is over, and the edge's target is its verdict


@dataclass(frozen=True)
class Rule:
    """An edge is open while its counter lies from `least` to `most`."""

    action: Action = Action.NONE
    counter: int = 0
    least: int = 0
    most: int = MAX_LENGTH
    text_limit: int = 0  # inside a string, the most characters that it may have


class Edge(NamedTuple):
    """Takes one byte from `low` to `high`."""

    low: int
    high: int
    target: int
    rule: Rule = Rule()


Edges = list[Edge]

# Well-formed UTF-8, from table 3-7 of the Unicode Standard: the ranges of the first two bytes,
# and how many bytes of 80..BF follow them.
_UTF8 = (
    (0xC2, 0xDF, 0x80, 0xBF, 0),
    (0xE0, 0xE0, 0xA0, 0xBF, 1),
    (0xE1, 0xEC, 0x80, 0xBF, 1),
    (0xED, 0xED, 0x80, 0x9F, 1),
    (0xEE, 0xEF, 0x80, 0xBF, 1),
    (0xF0, 0xF0, 0x90, 0xBF, 2),
    (0xF1, 0xF3, 0x80, 0xBF, 2),
    (0xF4, 0xF4, 0x80, 0x8F, 2),
)
_UNESCAPED = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0x7F))
_ESCAPES = b'"\\/bfnrt'


def too_large() -> InputError:
    return InputError(
        "The schema is too large for a table in flash. Shorten its enums and names, or give the "
        "alternatives of each anyOf a first property that tells them apart."
    )


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The same numbers in the fewest inclusive ranges."""
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            low, high = result[-1][0], max(high, result.pop()[1])
        result.append((low, high))
    return result


class Paths:
    """Built from the end: each method takes the edges that follow a part and gives its first."""

    def __init__(self) -> None:
        self.states: list[Edges] = []
        self.n_links = 0
        self.is_spaced = False  # white space may stand where writers of JSON put it

    def state(self, edges: Edges) -> int:
        self.n_links += len(edges)
        if len(self.states) == MAX_STATES or self.n_links > MAX_LINKS:
            raise too_large()
        self.states.append(edges)
        return len(self.states) - 1

    def shape(self, shape: Shape, after: Edges, counter: int = 0, depth: int = 0) -> Edges:
        match shape:
            case Constants():
                end = self.state(after)
                return [self._literal(text, end) for text in shape.spellings]
            case Number():
                return self._number(shape, after)
            case Text():
                return (self._patterned if shape.pattern else self._text)(shape, after, counter)
            case Array():
                return self._array(shape, after, counter, depth)
            case Object():
                return self._object(shape, after, counter, depth)
            case AnyOf():
                firsts = (self.shape(each, after, counter, depth) for each in shape.alternatives)
                return [edge for edges in firsts for edge in edges]

    def spaced(self, edges: Edges, depth: int | None, **rule: Any) -> Edges:
        """The edges, also after a space or, unless `depth` is None, after a new line's indent."""
        if not (self.is_spaced and edges):
            return edges
        result = [*edges, self._literal(b" ", target := self.state(edges), **rule)]
        if depth is not None:
            for count in reversed(range(indents(depth)[-1])):
                own = edges if count in indents(depth) else []
                target = self.state([*own, self._literal(b" ", target)])
            result.append(self._literal(b"\n", target, **rule))
        return result

    def _literal(self, text: bytes, target: int, **rule: Any) -> Edge:
        for byte in text[:0:-1]:
            target = self.state([Edge(byte, byte, target)])
        return Edge(text[0], text[0], target, Rule(**rule))

    def _object(self, shape: Object, after: Edges, counter: int, depth: int) -> Edges:
        close = [self._literal(shape.ends[1:], self.state(after))]
        keys: Edges = []  # of the fields that may come next
        for field in reversed(shape.fields):
            comma = [self._literal(b",", self.state(self.spaced(keys, depth + 1)))] if keys else []
            value = self.shape(field.shape, comma + self.spaced(close, depth), counter, depth + 1)
            if field.key:
                value = [self._literal(field.key, self.state(self.spaced(value, None)))]
            keys, close = (value, []) if field.required else (value + keys, close)
        return [self._literal(shape.ends[:1], self.state(self.spaced(keys, depth + 1) + close))]

    def _array(self, shape: Array, after: Edges, counter: int, depth: int) -> Edges:
        """The counter holds the number of commas."""
        end, item = self.state(after), self.state([])
        enough = {"counter": counter, "least": max(shape.shortest - 1, 0)}
        more = self.spaced([self._literal(b"]", end, **enough)], depth, **enough)
        if shape.longest > 1:
            most = shape.longest - 2
            more.append(self._literal(b",", item, action=Action.COUNT, counter=counter, most=most))
        value = self.shape(shape.item, more, counter + 1, depth + 1)
        self.states[item] = self.spaced(value, depth + 1)
        first = self.states[item] + ([] if shape.shortest else [self._literal(b"]", end)])
        return [self._literal(b"[", self.state(first), action=Action.CLEAR, counter=counter)]

    def _patterned(self, shape: Text, after: Edges, counter: int) -> Edges:
        """The counter holds the number of characters, so that the lengths hold too."""
        assert shape.pattern
        close = self._literal(b'"', self.state(after), counter=counter, least=shape.shortest)
        is_loose = (shape.shortest, shape.longest) == (
            length(shape.pattern, False),
            length(shape.pattern, True),
        )
        left: dict[int, set[int]] = {}  # from each state, how many characters may still come

        def characters(letters: bytes, then: Edges) -> Edges:
            target, counts = self.state(then), [(0, MAX_LENGTH)]
            if not is_loose:  # only the counts from which the text can still end in time
                later = ({0} if e == close else {1 + n for n in left[e.target]} for e in then)
                left[target] = {n for each in later for n in each if n < shape.longest}
                self.n_links += len(left[target])
                counts = _joined(
                    (max(shape.shortest - 1 - n, 0), shape.longest - 1 - n) for n in left[target]
                )
            runs = _joined((byte, byte) for byte in letters)
            return [
                Edge(*run, target, Rule(Action.COUNT, counter, *c)) for run in runs for c in counts
            ]

        def choice(tree: bytes | Choice, then: Edges) -> Edges:
            self.state([])  # so that repeats of nothing count towards the limit too
            if isinstance(tree, bytes):
                return characters(tree, then) if then else []
            firsts: Edges = []
            for parts in tree.alternatives:
                edges = then
                for part in reversed(parts):
                    following = edges
                    for count in reversed(range(part.most)):
                        edges = choice(part.what, edges) + following * (count >= part.least)
                        edges = list(dict.fromkeys(edges))
                firsts += edges
            return firsts

        if not (firsts := [edge for edge in choice(shape.pattern, [close]) if not edge.rule.least]):
            raise InputError("No text fits both a string's pattern and its lengths. Correct them.")
        body = self.state(firsts)
        return [self._literal(b'"', body, action=Action.CLEAR, counter=counter)]

    def _text(self, shape: Text, after: Edges, counter: int) -> Edges:
        """The counter holds the number of characters begun."""
        inside = Rule(counter=counter, text_limit=shape.longest)
        begin = replace(inside, action=Action.COUNT, most=shape.longest - 1)
        tails = [body := self.state([])]
        for _ in range(2):
            tails.append(self.state([Edge(0x80, 0xBF, tails[-1], inside)]))
        escape = self.state([Edge(byte, byte, body, inside) for byte in _ESCAPES])
        self.states[body] = [
            self._literal(b'"', self.state(after), counter=counter, least=shape.shortest),
            Edge(ord("\\"), ord("\\"), escape, begin),
            *(Edge(low, high, body, begin) for low, high in _UNESCAPED),
            *(
                Edge(low, high, self.state([Edge(least, most, tails[tail], inside)]), begin)
                for low, high, least, most, tail in _UTF8
            ),
        ]
        return [self._literal(b'"', body, action=Action.CLEAR, counter=counter)]

    def _number(self, shape: Number, after: Edges) -> Edges:
        """No leading zero, exponent or minus zero. Decimals that are left out count as zeros."""
        step = shape.step  # each `low` below is a value that may be written

        def next_digit(low: int, high: int, n_digits: int) -> Edges:
            unit = 10 ** (n_digits - 1)
            first, last, edges = low // unit, high // unit, []
            # The digits between the first and the last leave the rest free, so they share an edge.
            shared = {first, first + 1, last, last + 1}
            for digit, end in pairwise(range(first, last + 2) if unit % step else sorted(shared)):
                base = digit * unit
                least = low - base if low >= base else (low - base) % step
                most = least + (min(high - base, unit - 1) - least) // step * step
                if least <= most:
                    target = rest(least, most, n_digits - 1)
                    edges.append(Edge(ord("0") + digit, ord("0") + end - 1, target))
            return edges

        @cache
        def rest(low: int, high: int, n_digits: int) -> int:
            """The state in which the last `n_digits` must make a number from `low` to `high`."""
            edges = next_digit(low, high, n_digits) if n_digits else []
            if n_digits == shape.decimals > 0:
                edges = [self._literal(b".", self.state(edges))]
            return self.state(edges + (after if n_digits <= shape.decimals and low == 0 else []))

        def magnitudes(low: int, high: int) -> Edges:
            edges, least, n_digits = [], 0, shape.decimals + 1
            while least <= high:
                first = -(-max(low, least) // step) * step
                if first <= (most := min(high, 10**n_digits - 1)):
                    edges += next_digit(first, most, n_digits)
                least, n_digits = 10**n_digits, n_digits + 1
            return edges

        edges = magnitudes(max(shape.low, 0), shape.high)
        if negative := magnitudes(max(-shape.high, 1), -shape.low):
            edges.append(self._literal(b"-", self.state(negative)))
        return edges
