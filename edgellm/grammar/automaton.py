"""The deterministic automaton that an export keeps in flash, made by the subset construction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from edgellm.grammar.paths import Action, Edge, Edges, Paths, Rule, too_large
from edgellm.grammar.shapes import AnyOf, Shape, walk

MAX_EDGES = 65_535  # the device numbers them in 16 bits
MAX_RULES = 32_767
_MAX_WORK = 500_000  # edges looked at; overlapping alternatives can need exponentially many

END = 0  # the byte that follows an answer
_VALUE_ENDS = b"\0,]}"

Subset = frozenset[int]


@dataclass(frozen=True)
class Automaton:
    """Walking from state 0 accepts exactly the answers, each followed by END.

    Walking from an anyOf's selector over its value gives the first alternative that fits as the
    verdict, and reads no further than it must.
    """

    states: Sequence[Sequence[Edge]]
    selectors: dict[AnyOf, int]
    is_spaced: bool = False

    @property
    def n_counters(self) -> int:
        return 1 + max(edge.rule.counter for edges in self.states for edge in edges)

    @property
    def rules(self) -> list[Rule]:
        return list(dict.fromkeys(edge.rule for edges in self.states for edge in edges))


def build_automaton(root: Shape, is_spaced: bool = False) -> Automaton:
    builder = _Builder()
    builder.add_answers(root, is_spaced)
    choices = dict.fromkeys(shape for shape in walk(root) if isinstance(shape, AnyOf))
    selectors = {each: builder.add_selector(each) for each in choices}
    automaton = Automaton(builder.states, selectors, is_spaced)
    if len(automaton.rules) > MAX_RULES:
        raise too_large()
    return automaton


class _Builder:
    def __init__(self) -> None:
        self.paths = Paths()
        self.states: list[Edges] = []
        self.n_edges = self.work = 0

    def add_answers(self, root: Shape, is_spaced: bool) -> None:
        self.paths.is_spaced = is_spaced
        end = self.paths.state([])
        first = self.paths.spaced(self.paths.shape(root, [Edge(END, END, end)]), 0)
        self.paths.is_spaced = False  # selectors read the compact text
        self._add(first, lambda subset: 0 if end in subset else None)

    def add_selector(self, choice: AnyOf) -> int:
        first: Edges = []
        owners: dict[int, int] = {}
        for index, alternative in enumerate(choice.alternatives):
            end = self.paths.state([])
            first += self.paths.shape(alternative, [Edge(byte, byte, end) for byte in _VALUE_ENDS])
            owners |= dict.fromkeys(range(end, len(self.paths.states)), index)

        def verdict(subset: Subset) -> int | None:
            left = {owners[state] for state in subset}
            ended = not any(self.paths.states[state] for state in subset)
            return min(left) if ended or len(left) == 1 else None

        return self._add(first, verdict)

    def _add(self, first: Edges, verdict: Callable[[Subset], int | None]) -> int:
        start = len(self.states)
        queue = [frozenset([self.paths.state(first)])]
        numbers = {queue[0]: start}
        for subset in queue:
            edges: Edges = []
            for low, high, rule, targets in self._moves(subset):
                if (target := verdict(targets)) is not None:
                    rule = replace(rule, action=Action.ACCEPT)
                elif (target := numbers.get(targets)) is None:
                    target = numbers[targets] = start + len(queue)
                    queue.append(targets)
                if edges and edges[-1] == Edge(edges[-1].low, low - 1, target, rule):
                    low = edges.pop().low
                edges.append(Edge(low, high, target, rule))
            self.states.append(edges)
            self.n_edges += len(edges)
            if self.n_edges > MAX_EDGES:
                raise too_large()
        return start

    def _moves(self, subset: Subset) -> Iterator[tuple[int, int, Rule, Subset]]:
        """Splits bytes, then counts, into ranges over which the same edges are open."""
        edges = [edge for state in subset for edge in self.paths.states[state]]
        if len(edges) == 1:  # most states lie inside a name or a constant
            yield edges[0].low, edges[0].high, edges[0].rule, frozenset([edges[0].target])
            return
        for low, high, taken in self._split(edges, [(edge.low, edge.high) for edge in edges]):
            counts = [(edge.rule.least, edge.rule.most) for edge in taken]
            for least, most, live in self._split(taken, counts):
                yield low, high, _merge(live, least, most), frozenset(e.target for e in live)

    def _split(self, edges: Edges, spans: list[tuple[int, int]]) -> list[tuple[int, int, Edges]]:
        """Each range between the ends of the edges' spans, with the edges that cover it."""
        cuts = sorted({cut for first, last in spans for cut in (first, last + 1)})
        places = {cut: place for place, cut in enumerate(cuts)}
        ranges: list[tuple[int, int, Edges]] = [(a, end - 1, []) for a, end in pairwise(cuts)]
        for edge, (first, last) in zip(edges, spans, strict=True):
            for _, _, covering in ranges[places[first] : places[last + 1]]:
                covering.append(edge)
            self.work += places[last + 1] - places[first]
            if self.work > _MAX_WORK:
                raise too_large()
        return [each for each in ranges if each[2]]


def _merge(edges: Edges, least: int, most: int) -> Rule:
    """Edges that take the same byte either count alike or, inside a constant, do not count."""
    rules = [edge.rule for edge in edges]
    return Rule(
        max(rule.action for rule in rules),
        max(rule.counter for rule in rules),
        least,
        most,
        max(rule.text_limit for rule in rules),
    )
