"""Asks several questions about one state, and ranks the choices for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgellm.bundle import Export
from edgellm.errors import InputError
from edgellm.graph.numerics import Floats
from edgellm.session.contract import Session
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.interpreter import Mask
from edgellm.simulator.sampling import ONE

Ids = tuple[int, ...]


@dataclass(frozen=True)
class QuestionScore:
    question: str
    tokens: Ids
    # The final-normed row of the question's last token, unless the export has rotated it.
    hidden: Floats | None = field(repr=False)
    logprob: float | None  # of the question after the state, under the causal mask
    choices: tuple[tuple[str, float], ...]  # with their log-probabilities, the best first


def default_mask(export: Export) -> Mask:
    return "causal" if export.graph.causal else "set"


def score(
    export: Export,
    state: str,
    questions: Sequence[str],
    choices: Sequence[str] = (),
    mask: Mask | None = None,
    device: Session | None = None,
) -> list[QuestionScore]:
    """Runs on the simulator unless a device is given.

    Under the causal mask a choice scores the sum over its tokens. Under the set mask every row
    would see those tokens, so a choice scores its first token alone.
    """
    mask = mask or default_mask(export)
    if (tokenizer := export.tokenizer) is None:
        raise InputError("Scoring takes text, but the export has no tokenizer. Export it with one.")
    if mask == "causal" and not export.graph.causal:
        raise InputError("This model's attention is not causal. Use --mask set.")
    if choices and export.graph.pooling:
        raise InputError(
            "An encoder predicts no tokens, so it ranks no choices. Use its embeddings."
        )
    if not questions:
        raise InputError("There is nothing to score. Give at least one --question.")
    context = tuple(tokenizer.encode(state))
    asked, options = (
        [tuple(tokenizer.encode(text, start=False)) for text in texts]
        for texts in (questions, choices)
    )
    if not all(asked + options):
        raise InputError("A question or choice is empty. Give each some text.")
    if mask == "set":
        options = _first_tokens(choices, options)

    # A row reads the token after it. So a question is packed once for each way that it goes on.
    parts = asked
    if mask == "causal":
        parts = list(dict.fromkeys(q + option[:-1] for q in asked for option in options or [()]))
    target = device or SimulatedDevice(export)
    limit = export.plan.score_rows or export.context
    hidden: dict[int, Floats] = {}
    own: dict[int, float] = {}
    sums: dict[tuple[int, int], float] = {}
    for batch in _batches(context, parts, limit, split=mask == "causal"):
        target.score([context, *batch], mask)
        starts = len(context) + np.cumsum([0, *map(len, batch[:-1])])
        for place, (part, start) in enumerate(zip(batch, starts.tolist(), strict=True)):
            for number in _owners(asked, part, place, mask):
                question, last = asked[number], start + len(asked[number]) - 1
                if number not in hidden:
                    mantissas, exponent = target.score_hidden(last)
                    hidden[number] = np.ldexp(mantissas, exponent).astype(np.float32)
                    if mask == "causal" and context:
                        rows = [len(context) - 1, *range(start, last)]
                        own[number] = _logprob(target, rows, question)
                for index, option in enumerate(options):
                    if question + option[:-1] == part:
                        sums[number, index] = _logprob(
                            target, range(last, last + len(option)), option
                        )

    def ranked(number: int) -> tuple[tuple[str, float], ...]:
        scored = [(choice, sums[number, index]) for index, choice in enumerate(choices)]
        return tuple(sorted(scored, key=lambda pair: -pair[1]))

    meaningful = {} if export.hidden_is_rotated else hidden
    return [
        QuestionScore(text, asked[number], meaningful.get(number), own.get(number), ranked(number))
        for number, text in enumerate(questions)
    ]


def _owners(asked: list[Ids], part: Ids, place: int, mask: Mask) -> list[int]:
    """The questions whose rows a part holds."""
    if mask == "set":
        return [place]
    return [number for number, question in enumerate(asked) if part[: len(question)] == question]


def _logprob(target: Session, rows: Sequence[int], tokens: Ids) -> float:
    pairs = zip(rows, tokens, strict=True)
    return sum(int(target.score_logprobs(row, [token])[0]) for row, token in pairs) / ONE


def _first_tokens(choices: Sequence[str], options: list[Ids]) -> list[Ids]:
    seen: dict[int, str] = {}
    for choice, option in zip(choices, options, strict=True):
        if (other := seen.setdefault(option[0], choice)) != choice:
            raise InputError(
                f"The choices {other!r} and {choice!r} begin with the same token, which is all "
                "that the set mask can score. Reword one, or use --mask causal."
            )
    return [option[:1] for option in options]


def _batches(state: Ids, parts: list[Ids], limit: int, split: bool) -> Iterator[list[Ids]]:
    """Causal questions do not see each other, so they may be spread over several passes."""
    needed = len(state) + (max if split else sum)(map(len, parts))
    if needed > limit:
        raise InputError(
            f"The state and the questions need {needed:,} rows, but the export scores {limit:,}. "
            f"Shorten them, or export with --score-rows {needed}."
        )
    batch: list[Ids] = []
    for part in parts:
        if len(state) + sum(map(len, batch)) + len(part) > limit:
            yield batch
            batch = []
        batch.append(part)
    yield batch
