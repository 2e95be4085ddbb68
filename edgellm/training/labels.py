"""From examples to what the heads should say: an outcome for each field, a tag for each word."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from edgellm.errors import InputError
from edgellm.grammar.examples import Example, fit
from edgellm.grammar.heads import ABSENT, IMPLIED, Head, Heads, Outcome
from edgellm.grammar.numbers import find_numbers
from edgellm.grammar.shapes import Array, Constants, Number, compact
from edgellm.progress import Progress
from edgellm.tokenizer.words import split_words

FEW_EXAMPLES = 5
UNKNOWN = -1  # an outcome that nothing is learnt from


class Part(NamedTuple):
    """Some words of a sentence, and the slot that is read from them."""

    words: tuple[str, ...]
    slot: int | None = None


@dataclass(frozen=True)
class Row:
    parts: tuple[Part, ...]
    outcomes: tuple[int, ...] | None  # for each field; None if the sentence is no command

    @property
    def words(self) -> list[str]:
        return [word for part in self.parts for word in part.words]

    def kind(self, heads: Heads) -> tuple[int, ...] | None:
        """Its outcomes for the fields that are not read from the sentence."""
        if self.outcomes is None:
            return None
        return tuple(self.outcomes[index] for index in heads.unread)


@dataclass(frozen=True)
class Labelled:
    examples: list[Example]
    rows: list[Row]
    implied: tuple[tuple[int, ...], ...]


def label(examples: list[Example], heads: Heads, path: Path, progress: Progress) -> Labelled:
    """Raises InputError for a string that its sentence does not hold."""
    unsaid: list[Counter[int]] = [Counter() for _ in heads.slots]
    found = []
    for example in examples:
        words = [word.text for word in split_words(example.text)]
        if not words:  # there is nothing to learn from, and such a sentence is never accepted
            words = [""]
        slots: list[tuple[int, int] | None] = [None] * len(words)
        outcomes = None
        if example.answer is not None:
            outcomes = _outcomes(example, heads, words, slots, f"{path}, line {example.line}")
            for head, outcome in zip(heads.fields, outcomes, strict=True):
                if outcome.kind == "implied" and head.slot is not None:
                    unsaid[head.slot][outcome.number] += 1
        found.append((tuple(_parts(words, slots)), outcomes))
    implied = tuple(tuple(sorted(v for v, _ in own.most_common(IMPLIED))) for own in unsaid)

    def index(head: Head, outcome: Outcome) -> int:
        if outcome.kind != "implied" or head.slot is None:
            return places[head.first][outcome]
        known = implied[head.slot]
        return head.read + 1 + known.index(outcome.number) if outcome.number in known else UNKNOWN

    places = {head.first: {o: i for i, o in enumerate(head.outcomes)} for head in heads.fields}
    rows = [
        Row(parts, None if outcomes is None else tuple(map(index, heads.fields, outcomes)))
        for parts, outcomes in found
    ]
    labelled = Labelled(examples, rows, implied)
    _advise(labelled, heads, path, progress)
    return labelled


def _outcomes(
    example: Example, heads: Heads, words: list[str], slots: list[Any], where: str
) -> list[Outcome]:
    """Marks each word in `slots` with its slot and the start of its span. An implied outcome holds
    the value itself."""
    outcomes, wanted = [], []
    for head in heads.fields:
        value = head.value_in(example.answer)
        outcomes.append(_outcome(head, value))
        if value is not ABSENT and outcomes[-1].kind == "read":
            items = value if isinstance(head.source, Array) else [value]
            wanted += [(len(outcomes) - 1, head, item) for item in items]
    # A short value may also occur inside a long one, so the long ones go first.
    for number, head, item in sorted(wanted, key=lambda each: -len(str(each[2]))):
        for first, end in _places(head, item, words):
            if not any(slots[first:end]):
                slots[first:end] = [(head.slot, first)] * (end - first)
                break
        else:
            if not isinstance(head.source, Number):
                raise InputError(
                    f"{where}: {head.name!r} is {compact(item).decode():.100}, but the sentence "
                    "does not have those words to spare, and a trained model only quotes it. Write "
                    "the value as the sentence does, or make the field an enum, or train a decoder "
                    "with `python -m tools.commands.train` in a checkout."
                )
            outcomes[number] = Outcome("implied", number=_scaled(item, head.source))
    return outcomes


def _outcome(head: Head, value: Any) -> Outcome:
    if value is ABSENT:
        return head.outcomes[0]
    for number, shape in enumerate(head.alternatives):
        if isinstance(shape, Constants):
            try:
                spelling = compact(fit(value, shape, head.name))
            except ValueError:
                continue
            return Outcome("constant", number, shape.spellings.index(spelling))
    read = head.outcomes[head.read]
    return read._replace(kind="empty") if value == [] else read


def _scaled(value: float, shape: Number) -> int:
    return int(Fraction(repr(value)) * 10**shape.decimals)


def _places(head: Head, value: Any, words: list[str]) -> list[tuple[int, int]]:
    if isinstance(item := head.item, Number):
        wanted, numbers = _scaled(value, item), find_numbers(words)
        return [(n.first, n.end) for n in numbers if n.scaled(item.decimals) == wanted]
    own = [word.text for word in split_words(value)]
    starts = range(len(words) - len(own) + 1) if own else ()
    return [(at, at + len(own)) for at in starts if words[at : at + len(own)] == own]


def _parts(words: list[str], slots: Sequence[tuple[int, int] | None]) -> Iterator[Part]:
    first = 0
    for end in range(1, len(words) + 1):
        if end == len(words) or slots[end] != slots[first]:
            mark = slots[first]
            yield Part(tuple(words[first:end]), mark[0] if mark else None)
            first = end


def _advise(labelled: Labelled, heads: Heads, path: Path, progress: Progress) -> None:
    pairs = zip(labelled.examples, labelled.rows, strict=True)
    commands = [(example, row.outcomes) for example, row in pairs if row.outcomes is not None]
    for number, head in enumerate(heads.fields):
        counts = Counter(outcomes[number] for _, outcomes in commands)
        if counts[UNKNOWN]:
            line = next(each.line for each, outcomes in commands if outcomes[number] == UNKNOWN)
            progress.warn(
                f"{counts[UNKNOWN]} examples, the first on line {line} of {path}, give "
                f"{head.name!r} a number that the sentence does not say. A model learns only the "
                f"{IMPLIED} commonest of those. Give the number as it is said, with its unit in "
                "another field."
            )
        scarce = [
            f"{_describe(head, outcome)} ({counts[index]})"
            for index, outcome in enumerate(head.outcomes)
            if outcome.kind in ("constant", "read") and counts[index] < FEW_EXAMPLES
        ]
        if scarce:
            progress.warn(
                f"{head.name!r} has too few examples of {', '.join(scarce)}. Give each at least "
                f"{FEW_EXAMPLES}; tens are better."
            )
    if len(commands) == len(labelled.rows):
        progress.warn(
            "No example has a null answer, so the model will accept more unrelated sentences than "
            "it should. Add some that the device should not act on."
        )


def _describe(head: Head, outcome: Outcome) -> str:
    shape = head.alternatives[outcome.alternative]
    if isinstance(shape, Constants):
        return repr(json.loads(shape.spellings[outcome.number]))
    return "a value in the sentence"
