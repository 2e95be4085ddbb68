"""Prove that a device computes the simulator's bits, or find where it first does not."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edgellm.bundle import Export
from edgellm.device.client import Device
from edgellm.errors import InputError, MismatchError, ToolError
from edgellm.grammar import generate_answer
from edgellm.graph import numerics
from edgellm.progress import SILENT, Progress
from edgellm.session.contract import Session
from edgellm.session.opener import check_identity
from edgellm.simulator import sampling
from edgellm.simulator.interpreter import Mask
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Info
from edgellm.verifier.text import find_text_difference

DEFAULT_POSITIONS = 256

_SEED = 2024
_SIMULATED_ROWS = 32
_SAMPLING_INTERVAL = 32
_SAMPLERS = (
    Sampler(temperature=0.8, top_k=40, top_p=0.9, seed=1),
    Sampler(),
    Sampler(temperature=1.0, seed=2),
    Sampler(temperature=1.5, top_p=0.7, seed=0xFFFFFFFF, repetition_penalty=1.3),
)
_PROMPT_TOKENS = 3
_SCORED_ROWS = 12
_MASKS: tuple[Mask, ...] = ("causal", "set")


@dataclass(frozen=True)
class Mismatch:
    position: int
    op: str  # a step's name, or "sample", "logprobs", "prefill", "answer", "score", "checksum"


@dataclass(frozen=True)
class Verification:
    positions: int  # how many had every logit equal to the simulator's
    passed: tuple[str, ...]  # the names of the checks
    failed: str | None = None  # the check that ended the run
    problem: str | None = None
    first_mismatch: Mismatch | None = None

    @property
    def verified(self) -> bool:
        return self.failed is None

    def summary(self) -> dict[str, Any]:
        return {
            "verified": self.verified,
            "positions": self.positions,
            "first_mismatch": asdict(self.first_mismatch) if self.first_mismatch else None,
            "checks": list(self.passed),
        }

    def require(self) -> None:
        """Raises MismatchError unless the device is verified."""
        if self.problem:
            raise MismatchError(self.problem, **self.summary())


@dataclass(frozen=True)
class Reference:
    """Seeded tokens, and what the simulator makes of them."""

    tokens: list[int]
    checksums: list[int]  # of the logits after each token
    samples: dict[int, tuple[Sampler, int]]  # by position
    logprobs: list[int]  # of the first few tokens, after the last


def verify(
    export: Export, device: Session, positions: int | None = None, progress: Progress = SILENT
) -> Verification:
    """Other firmware, damaged weights, a crash and different output all give a failed result.

    A link failure says nothing about the device, so it raises LinkError.
    """
    return _Run(export, device, count_positions(export, positions), progress).all_checks()


def count_positions(export: Export, positions: int | None, default: int = DEFAULT_POSITIONS) -> int:
    """Positions are counted from the end of the export's prefix, if it has one."""
    room = export.context - len(export.graph.prefix)
    if positions is None:
        # An endless cache is checked past the point where it wraps.
        return min(2 * room if export.graph.endless else room, default)
    if positions < 1 or (positions > room and not export.graph.endless):
        raise InputError(
            f"The export's context has room for {room} tokens, so {positions} positions cannot be "
            f"run. Pass --positions from 1 to {room}."
        )
    return positions


def check_backend(info: Info, progress: Progress, require_gpu: bool = False) -> None:
    """Says whether a board with a GPU is using it."""
    if info.backend == "cuda":
        progress.note(f"{info.board} runs the model on its GPU: {info.backend_detail}.")
    elif require_gpu:
        raise ToolError(
            f"--require-gpu is set, but {info.backend_detail or f'{info.board} has no GPU'}. "
            "Correct that, or leave the flag out."
        )
    elif info.backend_detail:
        progress.warn(f"{info.board} has fallen back to its CPU: {info.backend_detail}.")


def simulate(export: Export, positions: int, progress: Progress = SILENT) -> Reference:
    simulator, n_tokens = export.simulator(), export.graph.n_tokens
    tokens = _seeded_tokens(export, positions)
    checksums: list[int] = []
    samples = {}
    samplers = itertools.cycle(_SAMPLERS)
    with progress.task("Simulating", positions) as advance:
        for first in range(0, positions, _SIMULATED_ROWS):
            rows = simulator.feed(tokens[first : first + _SIMULATED_ROWS])
            for position, row in enumerate(rows, first):
                checksums.append(numerics.checksum(row))
                if position < len(_SAMPLERS) or position % _SAMPLING_INTERVAL == 0:
                    sampler = next(samplers)
                    fed = [*export.graph.prefix, *tokens[: position + 1]]
                    token = sampler.pick(row, n_tokens, len(fed), simulator.exp2, fed)
                    samples[position] = sampler, token
            advance(len(rows))
    return Reference(tokens, checksums, samples, simulator.logprobs(tokens[:4]).tolist())


class _Differs(MismatchError):
    def __init__(self, mismatch: Mismatch, problem: str) -> None:
        super().__init__(
            f"The device's output differs from the simulator's, first at position "
            f"{mismatch.position}, in {mismatch.op}. {problem}"
        )
        self.mismatch = mismatch


_SUSPECT_BUILD = (
    "Its weights are intact, so suspect that code: an edited source, the compiler or its flags. "
    "Export again, or try the other --toolchain."
)


class _Run:
    def __init__(self, export: Export, device: Session, positions: int, progress: Progress) -> None:
        self.export, self.device, self.positions = export, device, positions
        self.progress = progress
        self.agreed = 0

    def all_checks(self) -> Verification:
        passed: list[str] = []
        for name, check in self._checks():
            try:
                check()
            except MismatchError as error:
                mismatch = error.mismatch if isinstance(error, _Differs) else None
                return Verification(self.agreed, tuple(passed), name, str(error), mismatch)
            passed.append(name)
        return Verification(self.agreed, tuple(passed))

    def _checks(self) -> Iterator[tuple[str, Callable[[], None]]]:
        yield "firmware", lambda: check_identity(self.export, self.device)
        if isinstance(self.device, Device):
            yield "weights", self.device.check_weights
        if self.export.graph.causal:
            reference = simulate(self.export, self.positions, self.progress)
            yield "decode", lambda: self._decode(reference)
            yield "prefill", lambda: self._prefill(reference)
        if self.export.tokenizes and isinstance(self.device, Device):
            yield "tokenizer", self._tokenizer
        if self.export.grammar:
            yield "answer", self._answer
        if self.export.plan.score_rows or not self.export.graph.causal:
            yield "score", self._score

    def _decode(self, reference: Reference) -> None:
        device = self.device
        device.reset()
        with self.progress.task("Comparing every logit", self.positions) as advance:
            for position, token in enumerate(reference.tokens):
                device.feed([token])
                if device.checksum() != reference.checksums[position]:
                    raise self._locate(reference.tokens[: position + 1])
                self.agreed += 1
                if position in reference.samples:
                    sampler, expected = reference.samples[position]
                    if device.sample(sampler) != expected:
                        raise _Differs(Mismatch(position, "sample"), _SUSPECT_BUILD)
                advance()
        if device.logprobs(reference.tokens[:4]).tolist() != reference.logprobs:
            raise _Differs(Mismatch(self.positions - 1, "logprobs"), _SUSPECT_BUILD)

    def _tokenizer(self) -> None:
        assert isinstance(self.device, Device)
        if problem := find_text_difference(self.export, self.device):
            raise _Differs(Mismatch(0, "tokenizer"), f"{problem} {_SUSPECT_BUILD}")

    def _locate(self, tokens: list[int]) -> _Differs:
        """Traces from the start, since an op can differ some time before a logit does."""
        assert isinstance(self.device, Device)
        simulator = self.export.simulator()
        self.device.reset()
        with self.progress.task("Finding the first op that differs", len(tokens)) as advance:
            for position, token in enumerate(tokens):
                steps = zip(self.device.trace(token), simulator.trace(token), strict=True)
                for name, (found, expected) in zip(self.export.step_names, steps, strict=True):
                    if found != expected:
                        return _Differs(Mismatch(position, name), _SUSPECT_BUILD)
                advance()
        return _Differs(
            Mismatch(len(tokens) - 1, "checksum"),
            "Every step agreed on a second run, so suspect the hardware: its clock, its flash wait "
            "states, its power, or other code that writes to the model's RAM.",
        )

    def _prefill(self, reference: Reference) -> None:
        """A part of a chunk, then one token more than a chunk, then all the rest."""
        device = self.device
        chunk = (device.info if isinstance(device, Device) else self.export.plan).chunk
        device.reset()
        done = 0
        with self.progress.task("Comparing prefill", self.positions) as advance:
            for size in (max(chunk - 1, 2), chunk + 1, self.positions):
                if tokens := reference.tokens[done : done + size]:
                    device.feed(tokens)
                    done += len(tokens)
                    if device.checksum() != reference.checksums[done - 1]:
                        raise _Differs(Mismatch(done - 1, "prefill"), _SUSPECT_BUILD)
                    advance(len(tokens))

    def _answer(self) -> None:
        """The tokens, the struct and the confidence. Both must also agree on a full context."""
        export, device, grammar = self.export, self.device, self.export.grammar
        assert grammar
        prompt = _seeded_tokens(export, min(self.positions, _PROMPT_TOKENS))
        for sampler in _SAMPLERS[:2]:
            expected = found = None
            device.reset()
            with suppress(InputError):
                simulator = export.simulator()
                simulator.advance(prompt)
                expected = generate_answer(grammar, simulator, sampler)
            with suppress(InputError):
                device.feed(prompt)
                found = device.generate_answer(grammar, sampler)
            if found != expected:
                raise _Differs(Mismatch(len(prompt) - 1, "answer"), _SUSPECT_BUILD)

    def _score(self) -> None:
        graph, device, simulator = self.export.graph, self.device, self.export.simulator()
        tokens = _seeded_tokens(self.export, min(self.export.plan.score_rows, _SCORED_ROWS))
        parts = [part.tolist() for part in np.array_split(tokens, min(len(tokens), 3))]
        for mask in _MASKS if graph.causal else _MASKS[1:]:
            hidden, logits = simulator.score(parts, mask)
            device.score(parts, mask)
            for row in range(len(tokens)):
                mantissas, exponent = device.score_hidden(row)
                if exponent != hidden.exponents[row] or (mantissas != hidden.mantissas[row]).any():
                    raise _Differs(Mismatch(row, "score"), _SUSPECT_BUILD)
            expected = sampling.logprobs(logits[-1], tokens, simulator.exp2)
            if (device.score_logprobs(len(tokens) - 1, tokens) != expected).any():
                raise _Differs(Mismatch(len(tokens) - 1, "logprobs"), _SUSPECT_BUILD)
        self.agreed = self.agreed or len(tokens)


def _seeded_tokens(export: Export, count: int) -> list[int]:
    return list(np.random.default_rng(_SEED).integers(export.graph.n_tokens, size=count).tolist())
