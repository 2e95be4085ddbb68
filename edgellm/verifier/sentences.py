"""Checks a trained encoder: on sentences, and steered through every field and value.

The firmware's observer replaces the heads' scores, so the host chooses the whole answer, and the
application's own function produces it.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from edgellm.device import Device, sentences
from edgellm.device.sentences import Mode, Reply, Request
from edgellm.grammar import Answer
from edgellm.grammar.answering import BYTES_PER_WORD, Answerer, Sentence
from edgellm.grammar.heads import Head
from edgellm.grammar.layout import CType
from edgellm.grammar.numbers import NUMBER_WORDS, spell
from edgellm.grammar.reading import unscaled
from edgellm.grammar.shapes import Array, Number
from edgellm.graph.ops import Op
from edgellm.session.answering import answer
from edgellm.targets.protocol import MOST_STEERED_FIELDS, Command, Status
from edgellm.tokenizer.words import CONTINUES, split_words
from edgellm.verifier.jobs import check_budget
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run

_SEED = 2024
_BUDGET = 3001
_NOISY_ROUNDS = 24
_PIECES_PER_SENTENCE = 8
_ODD_TEXTS = (
    *(
        "",
        " ?! ",
        "Don’t SHOUT, Zoë; ÀÖ×Ø ΑΩ ЀЯя 한글 日本。🙂",
        "a\tb\0c\\d \"e\" 'f' r&b\x7fg\u00a0h",
    ),
    *("-5 a-5 .5 1.5.5 1,000 12,34 9:30 −7 2nd 40% 007", "x" * 23 + "yz " + "9" * 26),
)
_NUMBER_TEXTS = ("7", "-12", "0.25", "1,500", "12,34", "9:30", "3.", "9" * 12, "9" * 13, "x", "é")
_NUMBER_PHRASES = ("and a half", "point five", "hundred and", "two thousand")


def check_sentences(run: Run) -> None:
    answerer, rng = _answerer(run), random.Random(_SEED)
    pieces = [p.removeprefix(CONTINUES) for p in answerer.reader.commands.vocabulary.pieces]
    lengths = [3, run.positions] if run.quick else [1, 2, 3, 5, 8, 13, 32, 33, run.positions]
    texts = [_filling(run, rng.choices(pieces, k=count)) for count in lengths]
    texts += [_filling(run, pieces[:2] + pieces[-2:]), _filling(run, ["".join(pieces[-6:])])]
    texts += [_filling(run, [text]) for text in _ODD_TEXTS[: 3 if run.quick else None]]
    with run.progress.task("Comparing sentences", len(texts)) as advance:
        for number, text in enumerate(texts):
            if isinstance(run.session, Device):
                run.restart()
                with run.unobserved(max(len(split_words(text)), 4), number % 2 == 1):
                    _compare(run, text, Request(Mode.CHECKED))
            else:
                run.compare("answer", answer(run.export, run.session, text), answerer.answer(text))
            run.agreed = max(run.agreed, len(split_words(text)))
            advance()
    run.covered.append(
        f"every score and the whole answer, for {len(texts)} sentences of up to {run.agreed} words"
    )
    if run.positions < run.room:
        run.not_covered.append(f"sentences of {run.positions + 1} to {run.room} words")


def check_sentence_slices(run: Run) -> None:
    if not (device := run.device_with(Command.SENTENCE, "answers in slices, and set_parallel")):
        return
    text = _filling(run, ["set it to twenty one, or else play the next song"])
    n_words, middle = len(split_words(text)), len(text) // 3
    requests = [
        Request(Mode.CHECKED, _BUDGET, first_bytes=middle),
        Request(Mode.CHECKED, 1),
        Request(Mode.CHECKED, 2**32 - 1),
        Request(Mode.SPLIT, 200_003),
        Request(Mode.SPLIT),
    ]
    n_splits = 0
    for request in requests[:1] if run.quick else requests:
        reply = _compare(run, text, request, "step")
        if request.budget:
            check_budget(run, device, reply.n_slices, request.budget, n_words)
        n_splits += reply.n_splits
    run.covered.append(
        "text in parts, and answers in slices" + ", also on a thread pool" * bool(n_splits)
    )
    if not n_splits:
        reason = "" if run.quick else ": no step of this model was large enough to be split"
        run.not_covered.append(f"set_parallel{reason}")
    if not run.quick:
        _compare_traces(run, device, text)
        run.covered.append("the observer, and each step's trace")


def check_sentence_limits(run: Run) -> None:
    if not (device := run.device_with(Command.SENTENCE, "the limits of a sentence")):
        return
    size = run.room * BYTES_PER_WORD
    refused = [
        (b"a " * (run.room + 1), 0, Status.FULL, 0),
        (b"a " * (run.room + 1), 2, Status.FULL, 1),
        (b"a" + b" " * size, 1, Status.FULL, 1),
        (b"a \xc3", 2, Status.TEXT, 1),
        (b"\xed\xa0\x80", 0, Status.TEXT, 0),
    ]
    for text, first, status, kept in refused:
        reply = sentences.ask(device, text, Request(Mode.CHECKED, first_bytes=first))
        what = f"For {text[:20]!r}, where {status.name} is due, its code and position are"
        run.compare("feed_text", (reply.status, reply.position), (status.value, kept), what)
    _compare(run, "a".rjust(size), Request(Mode.CHECKED))
    run.covered.append("the longest text, and the refusal of longer and broken ones")


def check_every_outcome(run: Run) -> None:
    if not run.device_with(Command.SENTENCE, "each field and value, by its name in C"):
        return
    reader, rng = _answerer(run).reader, random.Random(_SEED)
    missing = {head: list(range(reader.n_outcomes(head))) for head in reader.heads.fields}
    total, n_answers = sum(map(len, missing.values())), 0
    with run.progress.task("Comparing every field and value", total) as advance:
        while (left := sum(map(len, missing.values()))) and not (run.quick and n_answers):
            text, raised = _steering(run, missing, rng)
            _compare(run, text, Request(Mode.STEERED, raised=raised))
            n_answers += 1
            advance(left - sum(map(len, missing.values())))
        for _ in range(1 if run.quick else _NOISY_ROUNDS):
            parts = rng.choices([*NUMBER_WORDS, *_NUMBER_TEXTS * 3, *_NUMBER_PHRASES * 3], k=6)
            _compare(run, _filling(run, parts), Request(Mode.STEERED, seed=rng.getrandbits(32) | 1))
    share = f"{total - left:,} of the" if left else "all"
    run.covered.append(
        f"{share} {total:,} outcomes of the fields, by their names in C and as JSON, in "
        f"{n_answers:,} answers"
    )
    if left:
        run.not_covered.append(f"{left:,} outcomes of the fields")


def _answerer(run: Run) -> Answerer:
    assert run.export.answerer
    return run.export.answerer


def _filling(run: Run, parts: list[str]) -> str:
    """As much of them as the run has room for."""
    text = " ".join(parts).encode()[: run.room * BYTES_PER_WORD].decode(errors="ignore")
    words = split_words(text)
    return text[: words[run.positions].start] if len(words) > run.positions else text


def _steering(
    run: Run, missing: dict[Head, list[int]], rng: random.Random
) -> tuple[str, list[tuple[int, int]]]:
    """Takes outcomes from `missing`, and gives a text and the scores to raise to get them."""
    reader, text, raised = _answerer(run).reader, "", [(0, 1)]
    for head in sorted(missing, key=lambda head: not missing[head])[:MOST_STEERED_FIELDS]:
        own = missing[head]
        outcome = rng.choice(own) if own else rng.randrange(reader.n_outcomes(head))
        if head.slot is not None and outcome == head.read:
            if len(split_words(text)) >= run.positions:
                continue
            for _ in range(min(head.source.longest, 3) if isinstance(head.source, Array) else 1):
                first = len(split_words(text))
                text = _filling(run, [text, _saying(head, rng)]).lstrip()
                rows = range(first + 1, len(split_words(text)) + 1)
                raised += [(row, 2 * head.slot + 1 + (row > first + 1)) for row in rows]
        raised.append((0, head.first + outcome))
        missing[head] = [each for each in own if each != outcome]
    return text or "a", raised


def _saying(head: Head, rng: random.Random) -> str:
    if not isinstance(item := head.item, Number):
        return rng.choice(["b", "Éa", 'a"b', "a\\", "日\tb"]) + str(head.slot)
    value = rng.choice([item.low, item.high, rng.randint(item.low, item.high)])
    whole = value // 10**item.decimals
    if abs(whole) < 1000 and rng.random() < 0.5:
        return " ".join(spell(whole))
    return f"{unscaled(value, item):.{item.decimals}f}"


def _steered(sentence: Sentence, request: Request) -> Sentence:
    """As commands_sentence.c replaces the scores."""
    rows = [np.array(row) for row in (sentence.choices, *sentence.tags)]
    noise = request.seed
    for number, row in enumerate(rows):
        for index in range(len(row)):
            noise = noise * 0x2C9277B5 % 2**32
            row[index] = noise >> (21 if number else 13)
    for number, index in request.raised:
        rows[number][index] = 40 << 8 if number else 20 << 16
    return replace(sentence, choices=rows[0], tags=np.array(rows[1:]))


def _compare(run: Run, text: str, request: Request, op: str = "answer") -> Reply:
    answerer, device = _answerer(run), run.session
    assert isinstance(device, Device)
    sentence = answerer.encode(text)
    with run.timed(len(sentence.words)):
        reply = sentences.ask(device, text.encode(), request)
    about = f"For {text[:80]!r}"
    expected: Any = Status.OK.value, len(sentence.words), len(sentence.words)
    run.compare(
        "feed_text", (reply.status, reply.fed, reply.position), expected, f"{about} it gives"
    )
    if reply.checksum != sentence.checksum:
        if op == "answer":
            _compare_traces(run, device, text)
        where = "checksum" if op == "answer" else op
        raise Differs(max(len(sentence.words) - 1, 0), where, f"{about} the scores differ.")
    run.compare("threshold", reply.threshold, answerer.reader.commands.threshold)
    scored = _steered(sentence, request) if request.mode == Mode.STEERED else sentence
    wanted = answerer.reader.answer(**vars(scored))
    found = sentences.answer_of(reply, answerer.layout, text)
    for part in vars(wanted):
        run.compare(op, getattr(found, part), getattr(wanted, part), f"{about} its {part} is")
    _compare_fields(run, reply, wanted, text.encode())
    return reply


def _compare_traces(run: Run, device: Device, text: str) -> None:
    answerer, expected = _answerer(run), []

    def record(op: Op, result: Any) -> None:
        expected.append(op.trace(result))

    words = answerer.encode(text, record).words
    found = sentences.ask(device, text.encode(), Request(Mode.TRACED)).steps
    for name, own, wanted in zip(run.export.step_names, found, expected, strict=True):
        if own != wanted:
            raise Differs(max(len(words) - 1, 0), name)


def _compare_fields(run: Run, reply: Reply, wanted: Answer, text: bytes) -> None:
    """The words are those that templates/grammar/fields.h.j2 reports."""
    layout, words = _answerer(run).layout, iter(reply.fields)
    opening = [wanted.fixed_logprob % 2**32, wanted.fixed_confidence, wanted.accepted]
    found: list[Any] = []
    try:
        found += [next(words) for _ in opening]
        found.append(_reported(layout.value, words, text))
        for _ in range(1 + bool(layout.json_bytes)):
            found.append(json.loads(bytes(iter(words.__next__, 0))))
    except (StopIteration, ValueError, IndexError):
        found.append("nonsense")
    expected = [*opening, *[wanted.value] * (2 + bool(layout.json_bytes))]
    for own, right in zip(found, expected, strict=False):
        run.compare("answer", own, right, "By its names in C, or as JSON, an application reads")


def _reported(ctype: CType, words: Iterator[int], text: bytes) -> Any:
    shape: Any = ctype.shape
    match ctype.kind:
        case "number":
            value = int(np.array([next(words), next(words)], "<u4").view("<i8")[0])
            return value / scale if (scale := next(words)) > 1 else value
        case "quote":
            return text[next(words) :][: next(words)].decode()
        case "array":
            return [_reported(ctype.members[0].type, words, text) for _ in range(next(words))]
        case "anyof":
            return _reported(ctype.members[next(words)].type, words, text)
        case "object":
            return {
                field.name: _reported(member.type, words, text)
                for field, member in zip(shape.fields, ctype.members, strict=True)
                if field.required or next(words)
            }
    return json.loads(shape.spellings[next(words) if ctype.size else 0])
