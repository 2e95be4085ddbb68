"""A smaller model that guesses a larger one's next tokens, as el_drafter.h does in C."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgellm.bundle import Export
from edgellm.errors import InputError
from edgellm.progress import SILENT, Progress
from edgellm.simulator.drafts import Bet, first_chances, learnt, shared_length
from edgellm.simulator.sampling import ONE, Sampler

if TYPE_CHECKING:
    from edgellm.device.sequence import FedSequence

_MOST_COST = ONE // 5  # a drafter that was asked for is tried, however large it is
# How often a guess is right, by the drafter's own probability for it: under about 0.2, 0.45, 0.8
# and 1. The last is for a guess that has yet to be drawn.
_LOGPROBS, _PERCENTS, _ANY = (-105_000, -52_000, -15_000), (22, 38, 70, 95, 60), 4


class Drafter:
    """It feeds and rewinds `session`, which runs the export `own`."""

    def __init__(self, session: "FedSequence", own: Export, target: Export) -> None:
        self.session, self._graph = session, own.outline
        self._room = None if own.endless else own.context - len(own.outline.prefix)
        self._cost = min(_size(own) * ONE // _size(target), _MOST_COST)
        self._chances = first_chances(_PERCENTS)
        self._guesses: list[tuple[int, int]] = []  # each with its kind
        self._guessed_at = 0
        session.speculate(0)

    def drafts(
        self, tokens: Sequence[int], sampler: Sampler | None, row_cost: int, most: int
    ) -> list[int]:
        """It draws with the same random numbers as the model that will check."""
        self._judge(tokens)
        if self._room is not None:
            most = min(most, self._room - len(tokens) + 1)
        if max(tokens) >= self._graph.vocab_size:  # a spare row of the larger model
            return []
        session, bet, sampler = self.session, Bet(row_cost), _plain(sampler)
        drafts: list[int] = []
        while len(drafts) < most and bet.pays(self._chances[_ANY], self._cost):
            if len(drafts) == 1:
                session.snapshot()
            drawn = session.draw(sampler, drafts[-1:] or self._go_back(tokens), None, 0)
            kind = sum(drawn.logprobs[0][1] > edge for edge in _LOGPROBS)
            self._guesses.append((drawn.token, kind))
            bet.cost += self._cost
            if drawn.is_stop or not bet.pays(self._chances[kind]):
                break
            bet.add(self._chances[kind])
            drafts.append(drawn.token)
        return drafts

    def _go_back(self, tokens: Sequence[int]) -> Sequence[int]:
        """To where the two sequences part. Returns the tokens from there on."""
        held, start = self.session.tokens, len(self._graph.prefix)
        shared = min(shared_length(held, tokens), len(tokens) - 1)
        self.session.rewind(position := self.session.resumable(start + shared))
        return tokens[position - start :]

    def _judge(self, tokens: Sequence[int]) -> None:
        chances = self._chances
        for (guess, kind), token in zip(self._guesses, tokens[self._guessed_at :], strict=False):
            for each in (kind, _ANY):
                chances[each] = learnt(chances[each], guess == token)
            if guess != token:
                break
        if not self._guesses:  # so that a drafter which has stopped tries again
            chances[_ANY] -= int((chances[_ANY] - first_chances(_PERCENTS)[_ANY]) / 128)
        self._guesses, self._guessed_at = [], len(tokens)


def check_draft(export: Export, draft: Export, progress: Progress = SILENT) -> None:
    named = f"The draft '{draft.name}' in {draft.path}"
    if not draft.outline.causal or draft.outline.is_encoder:
        raise InputError(f"{named} generates nothing. Give a small decoder's export as the draft.")
    if difference := _difference(export, draft):
        raise InputError(
            f"{named} has another vocabulary than '{export.name}' in {export.path}: {difference}. "
            "Draft with a smaller model that has the same tokenizer, or leave the draft out."
        )
    if 2 * _size(draft) > _size(export):
        progress.warn(f"{named} has over half the model's bytes, so it will probably slow it down.")


def _difference(export: Export, draft: Export) -> str | None:
    own, other = draft.outline.n_tokens, export.outline.n_tokens
    if own != other:
        return f"it has {own:,} tokens, not {other:,}"
    ids = [each.manifest.get("speculation", {}).get("vocabulary_id") for each in (export, draft)]
    if ids[0] is not None and ids[0] == ids[1]:  # which spares reading two tokenizers
        return None
    if not (export.tokenizer and draft.tokenizer):
        return "only one has a tokenizer" if export.tokenizer or draft.tokenizer else None
    pairs = zip(draft.tokenizer.token_bytes[:own], export.tokenizer.token_bytes, strict=False)
    for token, pair in enumerate(pairs):
        if pair[0] != pair[1]:
            texts = (repr(each.decode(errors="backslashreplace")) for each in pair)
            return "its token {} is {}, not {}".format(token, *texts)
    return None


def _size(export: Export) -> int:
    return int(export.manifest["weights"]["size_bytes"])


def _plain(sampler: Sampler | None) -> Sampler:
    """Without steering, which the drafter's firmware may lack."""
    if not sampler:
        return Sampler()
    return Sampler(
        sampler.temperature, sampler.top_k, sampler.top_p, sampler.seed, sampler.repetition_penalty
    )
