"""A simulator that runs drafts in the same pass as the tokens before them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from edgellm.graph.numerics import Block
from edgellm.simulator.exact import Logits, Simulator, Snapshot, Tokens
from edgellm.simulator.interpreter import Observer
from edgellm.simulator.sampling import RECENT_TOKENS


@dataclass(frozen=True)
class _Rows:
    tokens: list[int]
    start: int  # the position of the first
    hidden: Block
    logits: Logits
    fixed_state: dict[str, Any]  # before the first. What is None had not begun


class LookingAhead(Simulator):
    def reset(self) -> None:
        self._rows: _Rows | None = None
        super().reset()

    def copy(self) -> "LookingAhead":
        return cast(LookingAhead, super().copy())

    @property
    def waiting(self) -> list[int]:
        """The drafts that have run, and may yet be fed."""
        return self._rows.tokens[self.position - self._rows.start :] if self._rows else []

    def look_ahead(self, tokens: Sequence[int], drafts: Sequence[int]) -> None:
        """Feeds the tokens, in one pass that also runs the drafts."""
        self._drop_drafts()
        names = [state.name for state in self.graph.state[1:] if state.kind == "fixed"]
        fixed = copy.deepcopy({name: self._state.get(name) for name in names})
        start, ids = self.position, [*tokens, *drafts]
        hidden = self.body(ids)
        super().rewind(start)
        self._rows = _Rows(ids, start, hidden, self.head(hidden), fixed)
        self.pass_rows(len(tokens))

    def pass_rows(self, count: int) -> None:
        """Feeds that many of the waiting drafts, which takes no pass."""
        assert self._rows and 0 < count <= len(self.waiting)
        self.fed += self.waiting[:count]
        self.recent = [*self.recent, *self.waiting[:count]][-RECENT_TOKENS:]
        self.position += count
        row, hidden = self.position - self._rows.start - 1, self._rows.hidden
        self._last_hidden = Block(hidden.mantissas[[row]], hidden.exponents[[row]])
        self._last_logits = self._rows.logits[row]

    def snapshot(self) -> Snapshot:
        self._drop_drafts()
        return super().snapshot()

    def rewind(self, position: int, snapshot: Snapshot = ({}, None)) -> None:
        self._rows = None
        super().rewind(position, snapshot)

    def body(self, tokens: Tokens, observer: Observer | None = None) -> Block:
        self._drop_drafts()
        return super().body(tokens, observer)

    def _drop_drafts(self) -> None:
        """Fixed state has taken them in, so it is made again from the tokens that were fed."""
        is_spoilt, rows, self._rows = bool(self.waiting), self._rows, None
        if rows and rows.fixed_state and is_spoilt:
            kept = rows.tokens[: self.position - rows.start]
            for name in rows.fixed_state:
                del self._state[name]
            begun = {name: each for name, each in rows.fixed_state.items() if each is not None}
            super().rewind(rows.start, (begun, None))
            super().body(kept)
