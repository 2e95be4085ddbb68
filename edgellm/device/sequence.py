"""What every kind of session does alike: generating, drafting, and going back."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edgellm.device.drafter import Drafter
from edgellm.device.speculation import Drafting, Settings
from edgellm.errors import InputError
from edgellm.simulator.drafts import shared_length
from edgellm.simulator.sampling import Draw, Sampler

Tokens = Sequence[int] | NDArray[np.integer]


class FedSequence:
    """The part of session/contract.py that needs only the methods at the end of this class."""

    def __init__(self) -> None:
        self._snapshots: dict[int, int] = {}  # the slot of each position, least recently used first
        self._lacks_logits = False
        self.drafter: Drafter | None = None
        self._drafting: Drafting | None = None
        self._waiting: list[int] = []  # drafts from the host that have run, and may yet be fed

    def generate(self, sampler: Sampler | None, max_tokens: int) -> Iterator[int]:
        sampler = sampler and sampler.counting_from(self.position)
        for _ in range(max_tokens):
            if (drawn := self.draw(sampler)).is_stop:
                return
            try:
                self.feed_ahead([drawn.token], sampler)
            except InputError:  # the context is full, but this token has been drawn
                yield drawn.token
                raise
            yield drawn.token

    def speculate(self, max_drafts: int | None) -> int:
        raise NotImplementedError

    def feed_ahead(self, tokens: Tokens, sampler: Sampler | None = None) -> None:
        self.feed(tokens)

    def _draft_and_feed(
        self, ids: list[int], sampler: Sampler | None, settings: Settings, rows: int
    ) -> None:
        """A pass has room for `rows`."""
        drafting = self._drafting = self._drafting or self._new_drafting()
        tokens = drafting.follow(self._fed_tokens, ids)
        guessed = shared_length(ids, self._waiting)
        drafts, waiting = [], self._waiting[guessed:]
        if guessed < len(ids):
            most = min(rows + guessed - len(ids), settings.max_drafts)
            waiting = drafts = drafting.drafts(
                tokens, self.drafter, sampler, settings.row_cost, most
            )
        self._forget_drafts()  # in case it fails
        self._waiting = waiting[: self._feed_drafts(ids, drafts)]
        drafting.matcher.is_known = True

    def _forget_drafts(self) -> None:
        """After any change to the sequence that the drafts have not followed."""
        self._waiting = []
        if self._drafting:
            self._drafting.matcher.is_known = False

    def resumable(self, position: int) -> int:
        start = self.position - len(self._fed_tokens)
        if not isinstance(position, int | np.integer) or not start <= position <= self.position:
            raise InputError(
                f"The sequence cannot go back to {position}. Give a position from {start} to "
                f"{self.position}."
            )
        if position == self.position or self._ways_back[0]:
            return int(position)
        return max((at for at in self._snapshots if at <= position), default=start)

    def rewind(self, position: int) -> None:
        base = self.resumable(position)
        if position == self.position:
            return
        start = self.position - len(self._fed_tokens)
        again = self._fed_tokens[base - start : position - start]
        self._forget_drafts()
        if base == start:
            self.reset()
        elif self._ways_back[0]:
            self._forget_from(base)
            self._lacks_logits, self._drafting = True, None
        else:
            self._snapshots = {at: slot for at, slot in self._snapshots.items() if at <= base}
            self._snapshots[base] = self._snapshots.pop(base)
            self._restore(self._snapshots[base], base)
        self.feed(again)

    @property
    def needs_snapshots(self) -> bool:
        rewinds, n_slots = self._ways_back
        return not rewinds and n_slots > 0

    def snapshot(self) -> None:
        if not self.needs_snapshots or not self._fed_tokens:
            return
        n_slots = self._ways_back[1]
        if (slot := self._snapshots.pop(self.position, None)) is None:
            if len(self._snapshots) == n_slots:
                del self._snapshots[next(iter(self._snapshots))]
            slot = min(set(range(n_slots)) - set(self._snapshots.values()))
            self._save(slot)
            self._waiting = []
        self._snapshots[self.position] = slot

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._fed_tokens)

    def _regain_logits(self) -> None:
        """Rewinding keeps none, so the last token runs again when they are read."""
        if self._lacks_logits:
            last = self._fed_tokens[-1]
            self._forget_from(self.position - 1)
            self.feed([last])

    def _start_afresh(self) -> None:
        self._snapshots, self._lacks_logits = {}, False
        self._drafting, self._waiting = None, []

    @property
    def position(self) -> int:
        raise NotImplementedError

    @property
    def passes(self) -> int:
        raise NotImplementedError

    def reset(self) -> None:
        """Calls `_start_afresh`."""
        raise NotImplementedError

    def feed(self, tokens: Tokens) -> None:
        """If there are any, it clears `_lacks_logits` and calls `_forget_drafts`."""
        raise NotImplementedError

    def draw(
        self,
        sampler: Sampler | None = None,
        after: Tokens = (),
        allowed: NDArray[np.bool_] | None = None,
        n_best: int | None = None,
    ) -> Draw:
        raise NotImplementedError

    @property
    def _fed_tokens(self) -> list[int]:
        """Without the export's prefix."""
        raise NotImplementedError

    @property
    def _ways_back(self) -> tuple[bool, int]:
        """Whether `_forget_from` works, and how many snapshots can be kept."""
        return False, 0

    def _new_drafting(self) -> Drafting:
        raise NotImplementedError

    def _feed_drafts(self, ids: list[int], drafts: list[int]) -> int:
        """As the library's feed_drafts. Returns how many drafts are waiting."""
        raise NotImplementedError

    def _forget_from(self, position: int) -> None:
        raise NotImplementedError

    def _save(self, slot: int) -> None:
        raise NotImplementedError

    def _restore(self, slot: int, position: int) -> None:
        raise NotImplementedError
