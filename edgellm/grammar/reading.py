"""From an encoder's logits to its answer, with the bits of runtime/commands/el_reading.h."""

import bisect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgellm.errors import InputError
from edgellm.grammar.decode import Answer, probability
from edgellm.grammar.heads import IMPLIED, SCOPE, Head, Heads, heads_from
from edgellm.grammar.layout import Quoted
from edgellm.grammar.numbers import find_numbers
from edgellm.grammar.shapes import Array, Constants, Number, compact
from edgellm.grammar.tagging import Span, best_spans
from edgellm.graph import Graph
from edgellm.graph.numerics import INT32_MAX, Ints
from edgellm.graph.ops import EmbedSum
from edgellm.model import Commands
from edgellm.simulator.sampling import ONE
from edgellm.tokenizer.words import FEATURES, Word

# The heads' own probabilities at which the calibrated confidence is stored: closest near the ends.
_LOWER = (0, *(1 << bit for bit in range(3, 14)), 12288, 16384, 24576)
KNOTS = (*_LOWER, ONE // 2, *(ONE - knot for knot in reversed(_LOWER)))
MOST_NATS = 16 * ONE  # a probability this far down is zero


@dataclass(frozen=True)
class Reading:
    value: dict[str, Any]
    probability: int  # the heads' own; 0 if the answer breaks a bound or lacks a part
    spans: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Reader:
    commands: Commands
    exp2: Ints

    @cached_property
    def heads(self) -> Heads:
        return heads_from(self.commands.schema)

    def answer(self, text: str, words: Sequence[Word], choices: Ints, tags: Ints) -> Answer:
        reading = self.read(text, words, choices, tags)
        confidence = calibrated(reading.probability, self.commands.calibration)
        accepted = confidence > 0 and confidence >= self.commands.threshold
        written = compact(reading.value).decode()
        logprob = self._logarithm(confidence)
        return Answer((), written, reading.value, logprob, confidence, accepted, reading.spans)

    def read(self, text: str, words: Sequence[Word], choices: Ints, tags: Ints) -> Reading:
        """`choices` and `tags`, which has a row for each word, are fixed-point logits."""
        heads = self.heads
        logits = {head.first: self._logits(head, choices) for head in heads.fields}
        share = self._share(choices[:SCOPE], 1) if words else 0
        spans: list[list[Span]] = [[] for _ in heads.slots]
        if heads.slots and words:
            doubts = [_doubt(head, logits[head.first]) for head in heads.slots]
            single = [not isinstance(head.source, Array) for head in heads.slots]
            spans, margin = best_spans(tags, doubts, single)
            share = share * self._share(np.array([margin, 0]), 0) >> 16
        source = _Source(text, words)
        value: dict[str, Any] = {}
        for head in heads.fields:
            own, found = logits[head.first], [] if head.slot is None else spans[head.slot]
            chosen = head.read if found else _best_unread(head, own)
            share = share * self._share(own, chosen) >> 16
            place = value
            for name in head.path[:-1]:
                place = place.setdefault(name, {})
            outcome = head.outcomes[chosen]
            shape = head.alternatives[outcome.alternative]
            if outcome.kind == "read":
                place[head.path[-1]], is_sound = source.read(head, found)
                share *= is_sound
            elif outcome.kind == "empty":
                place[head.path[-1]] = []
            elif outcome.kind == "implied" and isinstance(shape, Number):
                place[head.path[-1]] = unscaled(self._implied(head)[outcome.number], shape)
            elif outcome.kind == "constant" and isinstance(shape, Constants):
                place[head.path[-1]] = json.loads(shape.spellings[outcome.number])
        return Reading(value, share, tuple(source.quoted.spans))

    def n_outcomes(self, head: Head) -> int:
        """Without the places for implied values that the examples left empty."""
        return len(head.outcomes) if head.slot is None else head.read + 1 + len(self._implied(head))

    def _implied(self, head: Head) -> tuple[int, ...]:
        return () if head.slot is None else self.commands.implied[head.slot]

    def _logits(self, head: Head, choices: Ints) -> Ints:
        return choices[head.first : head.first + self.n_outcomes(head)]

    def _share(self, logits: Ints, chosen: int) -> int:
        """One entry of the softmax."""
        terms = probability(-np.minimum(logits.max() - logits, MOST_NATS), self.exp2)
        return (int(terms[chosen]) << 16) // int(terms.sum())

    def _logarithm(self, confidence: int) -> int:
        def is_reached(nats: int) -> bool:
            return int(probability(-nats, self.exp2)) <= confidence

        nats = bisect.bisect_left(range(MOST_NATS), True, key=is_reached)
        return -nats if confidence else -INT32_MAX


def check_commands(commands: Commands, graph: Graph) -> None:
    """Raises InputError unless the schema and the vocabulary are ones that the graph fits."""
    heads, embed, table = heads_from(commands.schema), graph.ops[0], commands.calibration
    assert isinstance(embed, EmbedSum)

    def can_imply(head: Head, values: tuple[int, ...]) -> bool:
        if not isinstance(shape := head.source, Number):
            return not values
        return len(values) <= IMPLIED and all(shape.low <= each <= shape.high for each in values)

    if not (
        (heads.n_choices, heads.n_tags) == (graph.vocab_size, graph.tags.width if graph.tags else 0)
        and commands.vocabulary.size == graph.constants[embed.weight].shape[0]
        and embed.features == FEATURES
        and len(commands.implied) == len(heads.slots)
        and all(map(can_imply, heads.slots, commands.implied))
        and len(table) == len(KNOTS)
        and [0, *table, ONE] == sorted([0, *table, ONE])
    ):
        raise InputError(
            "The model's commands.json does not fit its weights. Only its threshold may be edited. "
            "Restore it, or train again."
        )


def calibrated(share: int, calibration: Sequence[int]) -> int:
    if not share:
        return 0
    upper = bisect.bisect_left(KNOTS, share)
    low, high = calibration[upper - 1], calibration[upper]
    return low + (high - low) * (share - KNOTS[upper - 1]) // (KNOTS[upper] - KNOTS[upper - 1])


def unscaled(number: int, shape: Number) -> int | float:
    return number / 10**shape.decimals if shape.decimals else number


def _best_unread(head: Head, logits: Ints) -> int:
    """The best outcome that needs no span, if there is one."""
    if head.slot is None or len(logits) == 1:
        return int(logits.argmax())
    return max((i for i in range(len(logits)) if i != head.read), key=lambda i: logits[i])


def _doubt(head: Head, logits: Ints) -> int:
    """How much the pooled head prefers another outcome to reading the field."""
    return min(int(logits.max() - logits[head.read]), MOST_NATS)


class _Source:
    """The sentence that values are read from. Each comes with whether it is within bounds."""

    def __init__(self, text: str, words: Sequence[Word]) -> None:
        self.text, self.words, self.quoted = text, words, Quoted(text.encode())

    def read(self, head: Head, spans: list[Span]) -> tuple[Any, bool]:
        source = head.source
        if not isinstance(source, Array):
            return self._item(head, spans[0] if spans else None)
        items = [self._item(head, span) for span in spans[: source.longest]]
        fits = source.shortest <= len(spans) <= source.longest
        return [value for value, _ in items], fits and all(is_sound for _, is_sound in items)

    def _item(self, head: Head, span: Span | None) -> tuple[Any, bool]:
        item, words = head.item, self.words
        if isinstance(item, Number):
            numbers = find_numbers([word.text for word in words])
            within = [n for n in numbers if span and n.first < span.end and n.end > span.first]
            number = within[0].scaled(item.decimals) if len(within) == 1 else None
            held = min(max(number or 0, item.low), item.high)
            return unscaled(held, item), held == number
        start, end = (words[span.first].start, words[span.end - 1].end) if span else (0, 0)
        before, kept = self.text[:start], self.text[start:end][: item.longest]
        quote = self.quoted.take(len(before.encode()), len(kept.encode()))
        return quote, max(item.shortest, 1) <= end - start <= item.longest
