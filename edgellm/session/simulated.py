"""Sessions on this computer: the exact simulator, and a checkpoint in float."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import Export
from edgellm.device.sequence import FedSequence
from edgellm.device.speculation import Drafting, Settings, check_max_drafts
from edgellm.errors import InputError
from edgellm.grammar import Answer, Grammar, generate_answer
from edgellm.grammar.decode import UNFED_TOKENS
from edgellm.graph import Graph, numerics
from edgellm.progress import Progress
from edgellm.simulator import Logits, Tokens, sampling
from edgellm.simulator.ahead import LookingAhead
from edgellm.simulator.drafts import MAX_DRAFTS
from edgellm.simulator.exact import Snapshot
from edgellm.simulator.interpreter import Mask
from edgellm.simulator.reference import FloatRun
from edgellm.simulator.sampling import ONE, Draw, Sampler

_FLOAT_ROWS = 256  # in one pass, which bounds attention's memory
_SNAPSHOTS = 4  # as many as a runner keeps

_Result = TypeVar("_Result")


class _OnHost(FedSequence):
    graph: Graph

    def sample(self, sampler: Sampler | None = None) -> int:
        return self.draw(sampler).token

    def draw(
        self,
        sampler: Sampler | None = None,
        after: Tokens = (),
        allowed: NDArray[np.bool_] | None = None,
        n_best: int | None = None,
    ) -> Draw:
        sampler = sampler or Sampler()
        sampling.check_draw(sampler, allowed, n_best, self.graph.vocab_size, self.graph.n_tokens)
        if len(after):
            self.feed_ahead(after, sampler)
        return self._draw(sampler, allowed, n_best)

    def _draw(
        self, sampler: Sampler, allowed: NDArray[np.bool_] | None, n_best: int | None
    ) -> Draw:
        raise NotImplementedError


class SimulatedDevice(_OnHost):
    """A session, as contract.py describes it, with the bits that a device with this export gives.

    Warnings go to `progress` if there is one, and otherwise to Python's `warnings`.
    """

    def __init__(self, export: Export, progress: Progress | None = None) -> None:
        super().__init__()
        self._saved: dict[int, Snapshot] = {}
        self.export, self.graph = export, export.graph
        self.simulator = LookingAhead(export.graph, export.context)
        self._passes = 0
        # It drafts as the export's library does. If that cannot, it still does when it is asked.
        own = export.manifest.get("speculation")
        self._rows = min(own["rows"], export.plan.chunk) if own else MAX_DRAFTS + 1
        self._most_drafts = own["rows"] - 1 if own else MAX_DRAFTS
        self._own_speculation = Settings(
            *((self._most_drafts, own["row_cost"]) if own else (0, ONE))
        )
        self._speculation = self._own_speculation
        self._progress, self._warned = progress, False
        self._scored: tuple[numerics.Block, Logits] | None = None

    @property
    def model_id(self) -> str:
        return self.export.model_id

    @property
    def position(self) -> int:
        return self.simulator.position

    def reset(self) -> None:
        self._running(self.simulator.reset)
        self._start_afresh()

    def feed(self, tokens: Tokens) -> None:
        if len(tokens):
            self._running(lambda: self.simulator.advance(tokens))
            self._lacks_logits = False
            self._passes += -(-len(tokens) // self.export.plan.chunk)
            self._forget_drafts()

    def feed_ahead(self, tokens: Tokens, sampler: Sampler | None = None) -> None:
        drafts = self._speculation.max_drafts and self.graph.causal
        if drafts and 0 < len(tokens) <= min(self._most_drafts + 1, self._room_left):
            ids = self.graph.check_tokens(tokens).tolist()
            self._draft_and_feed(ids, sampler, self._speculation, self._rows)
        else:
            self.feed(tokens)

    def speculate(self, max_drafts: int | None) -> int:
        self._speculation = self._own_speculation.asked(max_drafts, self._most_drafts)
        return min(self._speculation.max_drafts, self._rows - 1)

    @property
    def passes(self) -> int:
        return self._passes

    def feed_for_logits(self, tokens: Tokens) -> numerics.Floats:
        """[tokens, vocabulary]"""
        self._forget_drafts()
        return (self._running(lambda: self.simulator.feed(tokens)) / ONE).astype(np.float32)

    def generate_answer(self, grammar: Grammar, sampler: Sampler | None = None) -> Answer:
        (sampler or Sampler()).require_plain()
        self._regain_logits()
        before = self.simulator.copy()
        try:
            return self._running(
                lambda: generate_answer(grammar, _Answering(self, sampler), sampler)
            )
        except InputError:  # the context filled up on the way
            self.simulator = before
            self._forget_drafts()
            raise

    def logits(self) -> Logits:
        self._regain_logits()
        return self._running(self.simulator.logits).copy()

    def checksum(self) -> int:
        return numerics.checksum(self.logits())

    def logprobs(self, tokens: Tokens) -> NDArray[np.int32]:
        if not len(tokens):
            return np.empty(0, np.int32)
        self._regain_logits()
        return self._running(lambda: self.simulator.logprobs(tokens)).astype(np.int32)

    def score(self, parts: Sequence[Tokens], mask: Mask = "causal") -> None:
        if self.graph.endless:
            raise InputError("An endless export cannot score. Export again without --endless.")
        self._scored = self.simulator.score(parts, mask)
        rows, limit = len(self._scored[1]), self.export.plan.score_rows
        if rows > limit and not self._warned:
            self._warned = True
            message = (
                f"A device would refuse to score these {rows:,} tokens, since the export has room "
                f"for {limit:,}. To score on one, export with --score-rows {rows}."
            )
            if self._progress:
                self._progress.warn(message)
            else:
                warnings.warn(message, stacklevel=2)

    def score_hidden(self, row: int) -> tuple[NDArray[np.int32], int]:
        hidden = self._scored_rows(row)[0]
        return hidden.mantissas[row].astype(np.int32), int(hidden.exponents[row])

    def score_logprobs(self, row: int, tokens: Tokens) -> NDArray[np.int32]:
        if not len(tokens):
            return np.empty(0, np.int32)
        logits, ids = self._scored_rows(row)[1][row], self.graph.check_tokens(tokens)
        return sampling.logprobs(logits, ids, self.simulator.exp2).astype(np.int32)

    def _draw(
        self, sampler: Sampler, allowed: NDArray[np.bool_] | None, n_best: int | None
    ) -> Draw:
        self._regain_logits()
        return self._running(lambda: self.simulator.draw(sampler, allowed, n_best))

    @property
    def _fed_tokens(self) -> list[int]:
        return self.simulator.fed

    @property
    def _ways_back(self) -> tuple[bool, int]:
        return all(state.kind == "ring" for state in self.graph.state[1:]), _SNAPSHOTS

    @property
    def _room_left(self) -> int:
        return sys.maxsize if self.graph.endless else self.export.context - self.position

    def _new_drafting(self) -> Drafting:
        return Drafting(self.export.context, self.graph.stop_tokens, self.graph.vocab_size)

    def _feed_drafts(self, ids: list[int], drafts: list[int]) -> int:
        simulator, left = self.simulator, list(ids)
        self._scored, self._lacks_logits = None, False
        while left and simulator.waiting[:1] == left[:1]:
            simulator.pass_rows(1)
            del left[0]
        if left and (drafts := drafts[: self._room_left - len(left)]):
            simulator.look_ahead(left, drafts)
            self._passes += 1
        else:
            self.feed(left)
        return len(simulator.waiting)

    def _forget_from(self, position: int) -> None:
        self._running(lambda: self.simulator.rewind(position))

    def _save(self, slot: int) -> None:
        self._saved[slot] = self.simulator.snapshot()

    def _restore(self, slot: int, position: int) -> None:
        self._running(lambda: self.simulator.rewind(position, self._saved[slot]))

    def _running(self, work: Callable[[], _Result]) -> _Result:
        """On a device, this work overwrites the scored rows."""
        result = work()
        self._scored = None
        return result

    def _scored_rows(self, row: int) -> tuple[numerics.Block, Logits]:
        if self._scored is None:
            raise InputError("There is no result to read. Call score, and read its rows at once.")
        if not 0 <= row < len(self._scored[1]):
            raise InputError(f"There is no scored row {row}. Call score with more tokens first.")
        return self._scored


class _Answering:
    """The simulator as an answer runs it, in the passes that a device would take."""

    def __init__(self, session: SimulatedDevice, sampler: Sampler | None) -> None:
        self._session, self._sampler = session, sampler
        self.exp2, self.logits = session.simulator.exp2, session.simulator.logits

    @property
    def position(self) -> int:
        return self._session.position

    def advance(self, tokens: Sequence[int]) -> None:
        for first in range(0, len(tokens), UNFED_TOKENS):
            self._session.feed_ahead(tokens[first : first + UNFED_TOKENS], self._sampler)


class FloatSession(_OnHost):
    """The checkpoint in float32. It samples as a device would from the same logits."""

    def __init__(self, graph: Graph) -> None:
        if graph.pooling:
            raise InputError(
                "This model is an encoder, so it cannot generate. Use `edgellm embed`."
            )
        if not graph.causal:
            raise InputError(
                "This model's attention is not causal, so it cannot generate. Export it, and use "
                "`edgellm score`."
            )
        super().__init__()
        self.graph, self._n_passes = graph, 0
        self.reset()

    @property
    def passes(self) -> int:
        return self._n_passes

    def speculate(self, max_drafts: int | None) -> int:
        """In float, a pass of several rows has other bits than its rows one by one."""
        check_max_drafts(max_drafts)
        return 0

    @property
    def position(self) -> int:
        return len(self._fed)

    def reset(self) -> None:
        self._run = FloatRun(self.graph)
        self._last = np.zeros(0, np.float32)
        self._fed: list[int] = []

    def feed(self, tokens: Tokens) -> None:
        for _ in self._passes(tokens) if len(tokens) else ():
            pass

    def feed_for_logits(self, tokens: Tokens) -> numerics.Floats:
        return np.concatenate(list(self._passes(tokens)))

    def _draw(
        self, sampler: Sampler, allowed: NDArray[np.bool_] | None, n_best: int | None
    ) -> Draw:
        logits = np.clip(np.rint(self._last * ONE), -(2**30), 2**30)
        return sampling.draw_from(
            logits, self.graph, self._fed, self.position, sampler, allowed, n_best
        )

    @property
    def _fed_tokens(self) -> list[int]:
        return self._fed

    def _passes(self, tokens: Tokens) -> Iterator[numerics.Floats]:
        ids = self.graph.check_tokens(tokens)
        self._fed += ids.tolist()
        for first in range(0, len(ids), _FLOAT_ROWS):
            logits = self._run.feed(ids[first : first + _FLOAT_ROWS])
            self._last, self._n_passes = logits[-1], self._n_passes + 1
            yield logits
