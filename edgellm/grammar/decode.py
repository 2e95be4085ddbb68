"""Constrained decoding on the host, with the bits of runtime/grammar/el_answer.h."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgellm.grammar.compiler import Grammar
from edgellm.grammar.layout import unpack_answer
from edgellm.grammar.shapes import with_spacing
from edgellm.graph.numerics import INT32_MAX, Ints, lookup, shift_down
from edgellm.simulator import sampling
from edgellm.simulator.sampling import ONE, Sampler

UNFED_TOKENS = 16  # EL_UNFED_TOKENS: a device feeds forced tokens so many at a time

_LOG2_E = round(math.log2(math.e) * 2**31)


class Run(Protocol):
    """A sequence in the simulator."""

    @property
    def position(self) -> int: ...
    @property
    def exp2(self) -> Ints: ...
    def advance(self, tokens: Sequence[int], /) -> None: ...
    def logits(self) -> NDArray[np.int32]: ...


@dataclass(frozen=True)
class Answer:
    tokens: tuple[int, ...]
    text: str
    value: Any  # from a device, what its struct holds
    fixed_logprob: int
    fixed_confidence: int
    accepted: bool = True  # only a trained encoder has a threshold
    spans: tuple[tuple[int, int], ...] = ()  # its strings in turn: an offset and a length in bytes

    @property
    def logprob(self) -> float:
        return self.fixed_logprob / ONE

    @property
    def confidence(self) -> float:
        return self.fixed_confidence / ONE

    def summary(self) -> dict[str, Any]:
        return {
            "tokens": list(self.tokens),
            "text": self.text,
            "value": self.value,
            "logprob": self.logprob,
            "confidence": self.confidence,
            "accepted": self.accepted,
            **({"spans": [list(span) for span in self.spans]} if self.spans else {}),
        }

    @classmethod
    def from_struct(cls, grammar: Grammar, tokens: Sequence[int], data: bytes) -> "Answer":
        """Raises ValueError if the bytes of a `<name>_answer` stand for no answer."""
        stored = unpack_answer(grammar.struct, data)
        text = stored.json.decode()
        return cls(tuple(tokens), text, stored.value, stored.logprob, stored.confidence)


def generate_answer(grammar: Grammar, run: Run, sampler: Sampler | None = None) -> Answer:
    """Follows what `run` has been fed. Tokens from the last choice on are left unfed."""
    matcher, sampler = grammar.matcher, sampler or Sampler()
    place = matcher.start
    tokens: list[int] = []
    n_fed = logprob = 0
    while (options := matcher.options(place)).tokens.size:
        if (token := options.forced) is None:
            if tokens:
                run.advance(tokens[n_fed:])
            n_fed, logits = len(tokens), run.logits()
            allowed = options.tokens
            token = int(
                allowed[sampler.pick(logits[allowed], len(allowed), run.position, run.exp2)]
            )
            rivals = np.union1d(allowed, matcher.stops)
            share = sampling.logprobs(logits[rivals], np.searchsorted(rivals, [token]), run.exp2)
            logprob = max(logprob + int(share[0]), -INT32_MAX)
        if token in matcher.stops:
            break
        tokens.append(token)
        place = matcher.after(place, token)
    text = with_spacing(b"".join(matcher.texts[token] for token in tokens), bytes.strip).decode()
    confidence = int(probability(logprob, run.exp2))
    return Answer(tuple(tokens), text, json.loads(text), logprob, confidence)


def count_passes(grammar: Grammar, tokens: Sequence[int], chunk: int) -> int:
    """How many an answer with these tokens takes without speculation."""
    matcher = grammar.matcher
    place, n_fed, passes = matcher.start, 0, 0
    for at, token in enumerate([*tokens, None]):
        if (options := matcher.options(place)).tokens.size and options.forced is None:
            whole, rest = divmod(at - n_fed, UNFED_TOKENS)
            n_fed, passes = at, passes + whole * -(-UNFED_TOKENS // chunk) + -(-rest // chunk)
        place = place if token is None else matcher.after(place, token)
    return passes


def probability(logprob: int | Ints, exp2: Ints) -> Ints:
    """Both are fixed point."""
    bits = -np.asarray(logprob, np.int64) * _LOG2_E >> 31
    return shift_down(2 * lookup(exp2, bits % ONE), bits // ONE)
