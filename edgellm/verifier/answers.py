"""Checks generate_answer: as the model would answer, and steered through every field and value.

At a high temperature any allowed token can be drawn. The firmware's callback changes the seed after
each token, so the host chooses the whole answer, and the application's own function produces it.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from edgellm.device import Device, calls
from edgellm.device.calls import NEVER, NO_SAMPLER, Outcome
from edgellm.errors import InputError
from edgellm.grammar import Answer, Grammar, generate_answer
from edgellm.grammar.layout import answer_bytes
from edgellm.grammar.matcher import Matcher
from edgellm.grammar.shapes import with_spacing
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command, Status
from edgellm.verifier.answer_fields import Case, Word, all_facts, cases, string_words
from edgellm.verifier.draws import FLAT, aim
from edgellm.verifier.jobs import check_budget
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run
from edgellm.verifier.sequence import SAMPLERS

_PROMPT_TOKENS = 3
_QUICK_ANSWERS = 2
_UNSTEERED_ANSWERS = 8
_ARGUMENT_WORDS = 7  # before the seeds
_NAMED_FACTS = 5


def check_answers(run: Run) -> None:
    grammar = run.export.grammar
    assert grammar
    device = run.device_with(Command.STEERED_ANSWER, "each field and value, by its name in C")
    samplers = [*SAMPLERS[: 1 if run.quick else 2]]
    if not (device or run.quick):
        samplers += [replace(FLAT, seed=seed) for seed in range(_UNSTEERED_ANSWERS)]
    for sampler in samplers:
        _compare_free_answer(run, grammar, sampler)
    run.covered.append(f"{len(samplers)} of the model's own answers, with their structs")
    if device:
        _check_every_value(run, device, grammar)
        if not run.quick:
            _check_callbacks(run, device, grammar)
            _check_slices(run, device, grammar)


def _compare_free_answer(run: Run, grammar: Grammar, sampler: Sampler) -> None:
    """The tokens, the struct and the confidence. Both must also agree on a full context."""
    run.restart(prompt := run.seeded_tokens(min(run.positions, _PROMPT_TOKENS)))
    expected = found = None
    with suppress(InputError):
        expected = generate_answer(grammar, run.simulator, sampler)
    with suppress(InputError):
        found = run.session.generate_answer(grammar, sampler)
    if found != expected:
        raise Differs(len(prompt) - 1, "answer")


def _check_every_value(run: Run, device: Device, grammar: Grammar) -> None:
    dense, missing = cases(grammar.struct, dense=True), all_facts(grammar.struct)
    n_facts, n_answers = len(missing), 0
    dense = dense[1 : 1 + _QUICK_ANSWERS] or dense if run.quick else dense
    if grammar.style.spaced:  # the application must not see this white space
        spaced = with_spacing(dense[0].json, lambda sign: sign + (b" " if sign == b":" else b"\n"))
        dense = [*dense, replace(dense[0], json=spaced)]
    with run.progress.task("Comparing every field and value", len(dense)) as advance:
        for case in dense:
            if _compare_steered(run, device, grammar, case):
                missing, n_answers = missing - case.facts, n_answers + 1
            advance()
        # What was in an answer too long for the context may fit in a short one.
        for case in cases(grammar.struct, dense=False) if missing and not run.quick else ():
            if case.facts & missing and _compare_steered(run, device, grammar, case):
                missing, n_answers = missing - case.facts, n_answers + 1
    share = f"{n_facts - len(missing):,} of the" if missing else "all"
    run.covered.append(
        f"{share} {n_facts:,} fields and enum values, by their names in C, in {n_answers:,} answers"
    )
    if missing:
        named = "; ".join(sorted(missing)[:_NAMED_FACTS]) + "; ..." * (len(missing) > _NAMED_FACTS)
        reason = "" if run.quick else ", which no answer that fits the context could hold"
        run.not_covered.append(f"{len(missing):,} fields and enum values{reason} ({named})")


@dataclass(frozen=True)
class _Steering(Sampler):
    """Picks the wanted options in turn, and keeps the seeds with which a device does the same."""

    wanted: list[int] = field(default_factory=list)  # places among the allowed tokens
    seeds: list[int] = field(default_factory=list)

    def pick(
        self, logits: ArrayLike, n_tokens: int, position: int, exp2: ArrayLike, fed: object = ()
    ) -> int:
        order, running = FLAT.shares(logits, n_tokens, exp2)
        rank = int(np.flatnonzero(order == self.wanted[len(self.seeds)])[0])
        if not (aimed := aim(FLAT, running, rank, position)):
            raise InputError("No seed draws this token.")
        self.seeds.append(aimed.seed)
        return aimed.pick(logits, n_tokens, position, exp2)


def _choices(matcher: Matcher, text: bytes) -> list[int | None] | None:
    """For each token of the text, its place among the options, or None where it is forced."""
    place, choices = matcher.start, []
    while (options := matcher.options(place)).tokens.size:
        token = options.forced
        if token is None:
            allowed = options.tokens.tolist()
            fitting = (each for each in allowed if text.startswith(matcher.texts[each]))
            token = max(fitting, key=lambda each: len(matcher.texts[each]), default=None)
        if token is None or not text.startswith(matcher.texts[token]):
            return None
        choices.append(None if options.forced is not None else allowed.index(token))
        if token in matcher.stops:
            break
        place, text = matcher.after(place, token), text[len(matcher.texts[token]) :]
    return None if text else choices


def _compare_steered(run: Run, device: Device, grammar: Grammar, case: Case) -> bool:
    """False if the model cannot give this answer within the context."""
    choices = _choices(grammar.matcher, case.json)
    if choices is None or len(choices) + _ARGUMENT_WORDS > device.info.buffer_words:
        return False
    run.restart(run.seeded_tokens(1))
    steering = _Steering(wanted=[choice for choice in choices if choice is not None])
    try:
        expected = generate_answer(grammar, run.simulator, steering)
    except InputError:
        return False
    drawn = iter(steering.seeds)
    first, *later = [0 if choice is None else next(drawn) for choice in choices] or [0]
    fed = expected.tokens[: run.simulator.position - device.position]
    sampler = replace(FLAT, seed=first).fixed()
    found, fields = calls.steered_answer(device, sampler, later, NEVER, _words_in(grammar), fed)
    outcome = Outcome(len(expected.tokens), run.simulator.position, expected.tokens)
    run.compare("answer", found, outcome, f"For {expected.text} it gives")
    words = _expected_words(expected, case.words)
    for (name, word), read in itertools.zip_longest(words, fields[: len(words)]):
        run.compare("answer", read, word, f"In {expected.text}, an application reads {name} as")
    return True


def _expected_words(answer: Answer, value: tuple[Word, ...]) -> list[Word]:
    return [
        ("logprob", answer.fixed_logprob % 2**32),
        ("confidence", answer.fixed_confidence),
        *value,
        *string_words("json", answer.text.encode()),
    ]


def _check_callbacks(run: Run, device: Device, grammar: Grammar) -> None:
    """With neither a sampler nor a callback, as most applications call it; then one that stops."""
    run.restart(run.seeded_tokens(1))
    try:
        expected = generate_answer(grammar, run.simulator)
    except InputError:
        return
    fed = expected.tokens[: run.simulator.position - device.position]
    with run.unobserved(len(expected.tokens)):
        found, fields = calls.steered_answer(device, NO_SAMPLER, (), 0, _words_in(grammar), fed)
    run.compare("answer", found, Outcome(len(expected.tokens), run.simulator.position))
    words = [word for _, word in _expected_words(expected, ())]
    run.compare("answer", fields[:2] + fields[2 - len(words) :], words)
    run.restart(run.seeded_tokens(1))
    found, fields = calls.steered_answer(device, NO_SAMPLER, (), 1, _words_in(grammar), ())
    run.compare("answer", found, Outcome(Status.EMPTY, run.simulator.position, expected.tokens[:1]))


def _check_slices(run: Run, device: Device, grammar: Grammar) -> None:
    for sampler, budget in (Sampler(), 3001), (replace(FLAT, seed=1), 1):
        run.restart(run.seeded_tokens(1))
        try:
            expected = generate_answer(grammar, run.simulator, sampler)
        except InputError:
            continue
        fed = expected.tokens[: run.simulator.position - device.position]
        if (found := calls.sliced_answer(device, sampler.fixed(), budget, fed)) is None:
            run.not_covered.append("begin_answer: the firmware is too old. Export and flash again")
            return
        status, n_slices, fields = found
        words = [word for _, word in _expected_words(expected, ())]
        own = status, fields[:2] + fields[2 - len(words) :]
        run.compare("begin_answer", own, (Status.OK.value, words))
        run.compare_state("begin_answer")
        if fed:
            check_budget(run, device, n_slices, budget, min(len(fed), run.chunk))
        if "an answer in slices" not in run.covered:
            run.covered.append("an answer in slices")


def _words_in(grammar: Grammar) -> int:
    return answer_bytes(grammar.struct) // 4
