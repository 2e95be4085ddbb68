"""Runs a quantised graph on the host, with the bits that the device must give."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.constants import ROW_HEADER, Fixed, Matrix
from edgellm.graph.numerics import Block, Ints
from edgellm.graph.ops import Op, Rows, View
from edgellm.simulator import sampling
from edgellm.simulator.interpreter import Mask, Observer, Pass, packed_passes
from edgellm.simulator.matrix_engine import Engine, choose_engine

Tokens = Sequence[int] | NDArray[np.integer]
Logits = NDArray[np.int32]  # with numerics.LOGIT_BITS fractional bits
Snapshot = tuple[dict[str, Any], Block | None]  # fixed state, and the last hidden row

_PASS_ROWS = 128  # tokens in one pass. Any number gives the same bits; this bounds the memory
_HEAD_ROWS = 32


class ExactPass(Pass):
    """What the ops' exact forms see of a run."""

    def __init__(self, graph: Graph, rows: Rows, state: dict[str, Any], engine: Engine) -> None:
        super().__init__(graph, rows, state)
        self.engine = engine

    def execute(self, op: Op) -> Any:
        return op.run_exact(self)

    def read(self, view: View) -> Block:
        columns = slice(view.start, view.start + view.width)
        if (block := self.tensors.get(view.tensor)) is not None:
            return Block(block.mantissas[:, columns], block.exponents)
        row, n_rows = self.ints(view.tensor), len(self.rows.tokens)
        mantissas = np.broadcast_to(row[ROW_HEADER:][columns], (n_rows, view.width))
        return Block(mantissas, np.full(n_rows, row[0]))

    def fixed(self, name: str) -> Fixed:
        constant = self.graph.integers[name]
        assert isinstance(constant, Fixed)
        return constant

    def ints(self, name: str) -> Ints:
        return self.fixed(name).values.astype(np.int64)

    def square(self, name: str) -> Ints:
        return self.ints(name).reshape(self.graph.constants[name].shape)

    def matrix(self, name: str) -> Matrix:
        constant = self.graph.integers[name]
        assert isinstance(constant, Matrix)
        return constant

    def multiply(self, name: str, activations: Ints) -> Ints:
        matrix, blocks = self.matrix(name), self.graph.constants[name].blocks
        n_rows, n_columns = len(matrix.values) // blocks, matrix.values.shape[1]
        sums = [
            self.engine(
                matrix,
                slice(block * n_rows, (block + 1) * n_rows),
                activations[:, block * n_columns : (block + 1) * n_columns],
            )
            for block in range(blocks)
        ]
        return sums[0] if blocks == 1 else np.concatenate(sums, axis=1)


class Simulator:
    """One sequence of at most `context` tokens."""

    def __init__(self, graph: Graph, context: int, engine: Engine | None = None) -> None:
        self.graph, self.context = graph, context
        self._engine = engine or choose_engine()
        self.reset()

    def reset(self) -> None:
        """Empties the cache of all but the prefix."""
        self.position = 0
        self.recent: list[int] = []  # the last tokens fed
        self.fed: list[int] = []  # all of them, after the prefix
        self._state: dict[str, Any] = {}
        self._last_hidden: Block | None = None
        self._last_logits: Logits | None = None
        if self.graph.prefix:
            self.advance(self.graph.prefix)
            self.fed = []

    def copy(self) -> "Simulator":
        """Another simulator at the same point of the sequence."""
        other = copy.copy(self)
        other._state, other.fed = copy.deepcopy(self._state), list(self.fed)
        return other

    def snapshot(self) -> "Snapshot":
        """Its caches keep every position, so only fixed state needs saving."""
        names = [state.name for state in self.graph.state[1:] if state.kind == "fixed"]
        return copy.deepcopy({name: self._state[name] for name in names}), self._last_hidden

    def rewind(self, position: int, snapshot: "Snapshot" = ({}, None)) -> None:
        """Fixed state and the logits come from the snapshot that was taken there."""
        del self.fed[position - len(self.graph.prefix) :]
        self.recent = [*self.graph.prefix, *self.fed][-sampling.RECENT_TOKENS :]
        self._state |= copy.deepcopy(snapshot[0])
        self.position, self._last_hidden, self._last_logits = position, snapshot[1], None

    def feed(self, tokens: Tokens) -> Logits:
        """[tokens, vocabulary]: the logits after each token."""
        logits = self.head(self.body(tokens))
        self._last_logits = logits[-1].copy()
        return logits

    def advance(self, tokens: Tokens) -> None:
        """Feeds tokens without running the head."""
        self.body(tokens)

    def logits(self) -> Logits:
        """[vocabulary], after the last token fed."""
        if self._last_hidden is None:
            raise InputError("There are no logits yet. Feed at least one token first.")
        if self._last_logits is None:
            self._last_logits = self.head(self._last_hidden)[0]
        return self._last_logits

    def sample(self, sampler: sampling.Sampler) -> int:
        """The next token. It is not fed."""
        return self.draw(sampler).token

    def draw(
        self,
        sampler: sampling.Sampler,
        allowed: NDArray[np.bool_] | None = None,
        n_best: int | None = None,
    ) -> sampling.Draw:
        token = sampler.choose(*self.shares(sampler, allowed), self.position)
        logprobs = sampling.reported(self.logits(), self.graph.n_tokens, self.exp2, token, n_best)
        return sampling.Draw(token, token in self.graph.stop_tokens, logprobs)

    def shares(
        self, sampler: sampling.Sampler, allowed: NDArray[np.bool_] | None = None
    ) -> tuple[Ints, Ints]:
        counted = sampler.counted(self.fed, self.position, self.context)
        n_tokens = self.graph.n_tokens
        return sampler.shares(self.logits(), n_tokens, self.exp2, self.recent, counted, allowed)

    def logprobs(self, tokens: Tokens) -> Ints:
        """The fixed-point log-probabilities of some next tokens."""
        return sampling.logprobs(self.logits(), self.graph.check_tokens(tokens), self.exp2)

    @property
    def exp2(self) -> Ints:
        """The table that sampling reads."""
        return self.graph.integers["table.exp2"].values.astype(np.int64)

    def trace(self, token: int) -> list[int]:
        """Feeds one token, and gives the checksum of every op's result, in the graph's order."""
        checksums: list[int] = []

        def record(op: Op, result: Any) -> None:
            checksums.append(op.trace(result))

        self._last_logits = self.head(self.body([token], record), record)[0]
        return checksums

    def score(self, parts: Sequence[Tokens], mask: Mask) -> tuple[Block, Logits]:
        """The final-normed hidden rows and the logits of a packed state and questions."""
        kept_rows = [
            _take(self._pass(rows, {}).run(0, len(self.graph.body)), kept)
            for rows, kept in packed_passes(self.graph, parts, mask)
        ]
        hidden = _concatenate(kept_rows)
        return hidden, self.head(hidden)

    def hidden_rows(self, tokens: Tokens) -> Block:
        """Those of `score` for one part under the set mask, without running the head."""
        ((rows, _),) = packed_passes(self.graph, [tokens], "set")
        return self._pass(rows, {}).run(0, len(self.graph.body))

    def _pass(self, rows: Rows, state: dict[str, Any]) -> ExactPass:
        return ExactPass(self.graph, rows, state, self._engine)

    def body(self, tokens: Tokens, observer: Observer | None = None) -> Block:
        """Feeds the tokens, and gives the final-normed hidden row of each."""
        self.graph.require_tokens()
        if not self.graph.causal:
            raise InputError(
                "This model's attention is not causal, so it cannot take tokens one after "
                f"another. Use {'`edgellm embed`' if self.graph.pooling else 'packed scoring'}."
            )
        ids = self.graph.check_tokens(tokens)
        if self.position + len(ids) > self.context and not self.graph.endless:
            raise InputError(
                f"The context holds {self.context:,} tokens and {self.position:,} are in use, so "
                f"{len(ids):,} more do not fit. Use fewer, or export with a larger --context."
            )
        passes = [
            self._pass(Rows(ids[first : first + _PASS_ROWS], self.position + first), self._state)
            for first in range(0, len(ids), _PASS_ROWS)
        ]
        hidden = _concatenate([work.run(0, len(self.graph.body), observer) for work in passes])
        self.position += len(ids)
        self.fed += ids.tolist()
        self.recent = [*self.recent, *ids.tolist()][-sampling.RECENT_TOKENS :]
        self._last_hidden, self._last_logits = _take(hidden, slice(-1, None)), None
        return hidden

    def head(self, hidden: Block, observer: Observer | None = None) -> Logits:
        """The logits of some hidden rows. It leaves the sequence alone."""
        graph = self.graph
        logits = np.empty((len(hidden.exponents), graph.vocab_size), np.int32)
        for first in range(0, len(logits), _HEAD_ROWS):
            rows = slice(first, first + _HEAD_ROWS)
            work = self._pass(Rows(np.zeros(0, np.int64), 0), {})  # the head reads no tokens
            work.tensors[graph.hidden.out] = _take(hidden, rows)
            logits[rows] = work.run(len(graph.body), len(graph.ops), observer)
        return logits


def state_after_prefix(graph: Graph) -> dict[str, Any]:
    """The value of each of the graph's states, by name."""
    work = ExactPass(graph, Rows(graph.check_tokens(graph.prefix), 0), {}, choose_engine())
    work.state[graph.hidden.out] = _take(work.run(0, len(graph.body)), slice(-1, None))
    return {state.name: work.state[state.name] for state in graph.state}


def _take(block: Block, rows: slice) -> Block:
    return Block(block.mantissas[rows], block.exponents[rows])


def _concatenate(blocks: list[Block]) -> Block:
    return Block(
        np.concatenate([block.mantissas for block in blocks]),
        np.concatenate([block.exponents for block in blocks]),
    )
