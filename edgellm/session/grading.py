"""Scores an export's answers against a file of examples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgellm.bundle import Export
from edgellm.grammar.answering import TooLongError
from edgellm.grammar.examples import Example, read_examples
from edgellm.grammar.heads import ABSENT
from edgellm.grammar.shapes import compact
from edgellm.progress import Progress
from edgellm.session.answering import answer, require_schema
from edgellm.session.contract import Session

_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
_BINS = 10
_MOST_CONFUSIONS = 10


class Trial(NamedTuple):
    example: Example
    value: Any  # None if the sentence was too long
    confidence: float
    accepted: bool
    is_right: bool


class Trade(NamedTuple):
    """What accepting from a threshold on does. A share is None if there is nothing to share."""

    threshold: float | None
    right: float | None  # of the commands: accepted, and right
    wrong: float | None  # of the commands: accepted, but wrong
    rejected: float | None  # of the unrelated sentences


class Bin(NamedTuple):
    confidence: float  # the mean
    right: float
    examples: int


class Confusion(NamedTuple):
    field: str
    expected: str
    found: str
    examples: int
    text: str  # of the first


@dataclass(frozen=True)
class Grades:
    trials: list[Trial]
    threshold: float | None  # the model's own; a decoder has none
    quoting: frozenset[str]  # the fields whose values come from the sentence

    @cached_property
    def commands(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.example.answer is not None]

    @property
    def accuracy(self) -> float:
        """Of the commands, accepted or not."""
        return sum(trial.is_right for trial in self.commands) / len(self.commands)

    @property
    def as_exported(self) -> Trade:
        return self._trade(self.threshold, [trial.accepted for trial in self.trials])

    def at(self, threshold: float) -> Trade:
        accepted = [trial.confidence > 0 and trial.confidence >= threshold for trial in self.trials]
        return self._trade(threshold, accepted)

    @cached_property
    def trades(self) -> list[Trade]:
        return [self.at(threshold) for threshold in _THRESHOLDS]

    def rejecting(self, share: float) -> Trade | None:
        """At the least threshold that rejects this share of the unrelated sentences."""
        unrelated = sorted(t.confidence for t in self.trials if t.example.answer is None)
        if not unrelated:
            return None
        last = unrelated[int(np.ceil(round(share * len(unrelated), 9))) - 1]
        return self.at(float(np.nextafter(last, 2)))

    @cached_property
    def bins(self) -> list[Bin]:
        """An answer to an unrelated sentence is a wrong one."""
        groups: list[list[Trial]] = [[] for _ in range(_BINS)]
        for trial in self.trials:
            groups[min(int(trial.confidence * _BINS), _BINS - 1)].append(trial)
        return [
            Bin(sum(t.confidence for t in own) / n, sum(t.is_right for t in own) / n, n)
            for own in groups
            if (n := len(own))
        ]

    @property
    def calibration_error(self) -> float:
        gaps = (abs(each.confidence - each.right) * each.examples for each in self.bins)
        return sum(gaps) / len(self.trials)

    @cached_property
    def confusions(self) -> list[Confusion]:
        counts: Counter[tuple[str, str, str]] = Counter()
        first: dict[tuple[str, str, str], str] = {}
        for trial in self.commands:
            if trial.value is not None and not trial.is_right:
                for key in self._differences(trial.example.answer, trial.value, ""):
                    counts[key] += 1
                    first.setdefault(key, trial.example.text)
        return [Confusion(*key, n, first[key]) for key, n in counts.most_common(_MOST_CONFUSIONS)]

    def summary(self) -> dict[str, Any]:
        return {
            "examples": len(self.trials),
            "commands": len(self.commands),
            "too_long": sum(trial.value is None for trial in self.trials),
            "accuracy": self.accuracy,
            **self.as_exported._asdict(),
            "calibration_error": self.calibration_error,
            "calibration": [each._asdict() for each in self.bins],
            "thresholds": [each._asdict() for each in self.trades],
            "confusions": [each._asdict() for each in self.confusions],
        }

    def _trade(self, threshold: float | None, accepted: Sequence[bool]) -> Trade:
        taken = [trial for trial, is_taken in zip(self.trials, accepted, strict=True) if is_taken]
        right = sum(trial.is_right for trial in taken)
        strays = sum(trial.example.answer is None for trial in taken)
        n_commands, n_unrelated = len(self.commands), len(self.trials) - len(self.commands)
        rejected = 1 - strays / n_unrelated if n_unrelated else None
        return Trade(
            threshold, right / n_commands, (len(taken) - right - strays) / n_commands, rejected
        )

    def _differences(self, wanted: Any, found: Any, name: str) -> Iterator[tuple[str, str, str]]:
        if isinstance(wanted, dict) and isinstance(found, dict):
            for key in wanted | found:
                pair = wanted.get(key, ABSENT), found.get(key, ABSENT)
                yield from self._differences(*pair, f"{name}.{key}" if name else key)
        elif wanted != found:
            is_quote = name in self.quoting  # its values seldom repeat, but its kinds of mistake do
            other = "a value" if wanted is ABSENT else "another value"
            yield name, _shown(wanted, "a value" * is_quote), _shown(found, other * is_quote)


def grade(export: Export, session: Session, path: Path, progress: Progress) -> Grades:
    """A sentence that is too long counts as rejected, and does not stop the others."""
    require_schema(export)
    heads = export.answerer.reader.heads if export.answerer else None
    shape = heads.shape if heads else export.grammar.struct.shape if export.grammar else None
    examples, trials = read_examples(path, shape), []
    with progress.task("Answering", len(examples)) as advance:
        for example in examples:
            try:
                given = answer(export, session, example.text)
                wanted = example.answer
                is_right = heads.agree(given.value, wanted) if heads else given.value == wanted
                trials.append(
                    Trial(example, given.value, given.confidence, given.accepted, is_right)
                )
            except TooLongError as error:
                progress.warn(f"{path}, line {example.line}: {error}")
                trials.append(Trial(example, None, 0.0, False, False))
            advance()
    threshold = round(export.commands.threshold / 2**16, 4) if export.commands else None
    return Grades(
        trials, threshold, frozenset(head.name for head in heads.slots) if heads else frozenset()
    )


def _shown(value: Any, stand_in: str) -> str:
    return "nothing" if value is ABSENT else stand_in or compact(value).decode()
