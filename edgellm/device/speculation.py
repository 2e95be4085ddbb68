"""Speculation as a session does it on the host: for the simulator, and with a drafter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from edgellm.device.drafter import Drafter
from edgellm.errors import InputError
from edgellm.progress import Progress
from edgellm.simulator.drafts import MAX_DRAFTS, Matcher
from edgellm.simulator.sampling import ONE, Sampler

_ASKED_ROW_COST = ONE // 4  # at most, when a number of drafts is asked for
_SURE_MATCH = ONE * 5 // 8  # its drafts are free, so they go before a model's


@dataclass(frozen=True)
class Settings:
    max_drafts: int
    row_cost: int  # a token's time in prefill over that in decoding, in fixed point

    def asked(self, max_drafts: int | None, most: int) -> "Settings":
        """These are an export's own. A number drafts even where it expects no gain."""
        if max_drafts is None:
            return self
        check_max_drafts(max_drafts)
        return Settings(min(max_drafts, most), min(self.row_cost, _ASKED_ROW_COST))


def check_max_drafts(max_drafts: int | None) -> None:
    if max_drafts is not None and not (isinstance(max_drafts, int) and max_drafts >= 0):
        raise InputError(
            f"A pass cannot draft {max_drafts!r} tokens. Give 1 to {MAX_DRAFTS}, or 0 for none."
        )


class _Speculates(Protocol):
    def speculate(self, max_drafts: int | None) -> int: ...


def set_speculation(session: _Speculates, max_drafts: int, progress: Progress) -> int:
    """As `speculate`, with a warning if no pass can take a draft."""
    if not (most := session.speculate(max_drafts)) and max_drafts:
        progress.warn(
            "This firmware runs one token in a pass, so nothing is drafted. Export with "
            "--speculation and a --chunk above 1, and load that."
        )
    return most


class Drafting:
    """One sequence's drafts, as feed_ahead in el_speculate.h chooses them."""

    def __init__(self, window: int, stops: Sequence[int], vocab_size: int) -> None:
        self.matcher, self._stops, self._vocab_size = Matcher(window), stops, vocab_size

    def follow(self, before: Sequence[int], more: Sequence[int]) -> list[int]:
        tokens = list(before)
        for token in more:
            tokens.append(token)
            self.matcher.follow(tokens)
        return tokens

    def drafts(
        self,
        tokens: Sequence[int],
        drafter: Drafter | None,
        sampler: Sampler | None,
        row_cost: int,
        most: int,
    ) -> list[int]:
        drafts = []
        if most > 0 and drafter and self.matcher.chance() < _SURE_MATCH:
            drafts = drafter.drafts(tokens, sampler, row_cost, most)
        drafts = drafts or self.matcher.drafts(tokens, row_cost, most)
        ends = (at for at, t in enumerate(drafts) if t in self._stops or t >= self._vocab_size)
        return drafts[: next(ends, None)]
