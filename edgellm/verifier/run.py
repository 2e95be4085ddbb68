"""What the checks share: a session and a simulator that are kept at the same point."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from edgellm.bundle import Export
from edgellm.device import Device, calls
from edgellm.graph.numerics import checksum
from edgellm.progress import Progress
from edgellm.session.contract import Session
from edgellm.simulator import Simulator
from edgellm.targets.protocol import Command
from edgellm.verifier.result import Differs

_SEED = 2024
_PATIENCE = 10  # times what the same work took before
_SHOWN_CHARACTERS = 200


class Run:
    def __init__(
        self, export: Export, session: Session, positions: int, quick: bool, progress: Progress
    ) -> None:
        self.export, self.graph, self.session = export, export.graph, session
        self.positions, self.quick, self.progress = positions, quick, progress
        self.room = export.context - len(self.graph.prefix)
        self.agreed = 0
        self.token_s = 0.0  # the longest that a token has taken
        self._noise = random.Random(_SEED)
        self.covered: list[str] = []
        self.not_covered: list[str] = []
        self.simulator = self._fresh.copy()

    @cached_property
    def _fresh(self) -> Simulator:
        return self.export.simulator()

    @property
    def chunk(self) -> int:
        session = self.session
        return (session.info if isinstance(session, Device) else self.export.plan).chunk

    def device_with(self, command: Command, what: str) -> Device | None:
        """The device, if it can show `what`. Otherwise that is noted as not covered."""
        if not isinstance(self.session, Device):
            self.not_covered.append(f"{what}: a simulated session has no C library")
        elif command not in self.session.info.commands:
            self.not_covered.append(f"{what}: the firmware is too old. Export and flash again")
        else:
            return self.session
        return None

    def fits(self, count: int) -> bool:
        """Whether that many more tokens can be fed."""
        return self.graph.endless or self.simulator.position + count <= self.export.context

    @contextmanager
    def unobserved(self, n_tokens: int, is_wanted: bool = True) -> Iterator[None]:
        """As in most applications, with no observer. So the device says nothing while it works."""
        if is_wanted and isinstance(self.session, Device):
            self.session.quiet_s = _PATIENCE * self.token_s * n_tokens
        try:
            yield
        finally:
            if isinstance(self.session, Device):
                self.session.quiet_s = None

    @contextmanager
    def timed(self, n_tokens: int) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.token_s = max(self.token_s, (time.monotonic() - started) / max(n_tokens, 1))

    def restart(self, tokens: Sequence[int] = ()) -> None:
        session = self.session
        if isinstance(session, Device) and Command.SCRAMBLE in session.info.commands:
            calls.scramble(session, self._noise.getrandbits(32))
        session.reset()
        self.simulator = self._fresh.copy()
        if tokens:
            self.session.feed(tokens)
            self.simulator.advance(tokens)

    def seeded_tokens(self, count: int) -> list[int]:
        return seeded_tokens(self.export, count)

    def compare(self, op: str, found: Any, expected: Any, what: str = "It gives") -> None:
        if found != expected:
            shown = (repr(value)[:_SHOWN_CHARACTERS] for value in (found, expected))
            problem = "{} {}, not {}.".format(what, *shown)
            raise Differs(max(self.simulator.position - len(self.graph.prefix) - 1, 0), op, problem)

    def compare_state(self, op: str) -> None:
        """After a call that has fed tokens."""
        expected = checksum(self.simulator.logits())
        self.compare(op, self.session.checksum(), expected, "Then the logits' checksum is")


def seeded_tokens(export: Export, count: int) -> list[int]:
    """The lowest and the highest id come early, whatever the seed draws."""
    tokens = np.random.default_rng(_SEED).integers(export.graph.n_tokens, size=max(count, 8))
    tokens[6:8] = 0, export.graph.vocab_size - 1
    return list(tokens[:count].tolist())
