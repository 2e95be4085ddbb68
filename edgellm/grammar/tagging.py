"""The best tags for a sentence's words, with the bits of runtime/commands/el_tagging.h.

Tag 0 is outside every field. Slot s has the tags 1 + 2s, which begins a span, and 2 + 2s, which
continues it and may only follow one of the two.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgellm.graph.numerics import LOGIT_BITS, Block, Ints, shift_down

SCORE_BITS = 8  # fractional bits of a tag's score
_LIMIT = 2**16  # of a score, so that a sentence's sum fits 32 bits
_NEVER = -(2**30)
_MOST_MARGIN = 16 << SCORE_BITS


class Span(NamedTuple):
    first: int
    end: int


def tag_scores(tags: Block) -> Ints:
    """[words, tags], in fixed point."""
    left = tags.exponents[:, None] + SCORE_BITS
    scores = np.clip(shift_down(tags.mantissas, -left), -_LIMIT, _LIMIT)
    return np.clip(scores << np.clip(left, 0, 14), -_LIMIT, _LIMIT)


def best_spans(
    scores: Ints, doubts: Sequence[int], single: Sequence[bool]
) -> tuple[list[list[Span]], int]:
    """Each slot's spans, and by how much they beat the next best tags, as a logit.

    Beginning a span costs the slot's doubt. A `single` slot that gets several spans is held to its
    best one, and the search runs again. The margin is then the least of all the searches'.
    """
    gains = scores[:, 1:] - scores[:, :1]
    gains[:, ::2] -= np.asarray(doubts) >> (LOGIT_BITS - SCORE_BITS)
    margin = _MOST_MARGIN
    while True:
        spans, lead = _search(gains)
        margin = min(margin, lead)
        slot = next((s for s, own in enumerate(spans) if single[s] and len(own) > 1), None)
        if slot is None:
            return spans, margin << (LOGIT_BITS - SCORE_BITS)
        begin, inside = gains[:, 2 * slot], gains[:, 2 * slot + 1]
        best = max(spans[slot], key=lambda s: begin[s.first] + inside[s.first + 1 : s.end].sum())
        begin[: best.first] = begin[best.first + 1 :] = _NEVER


def _search(gains: Ints) -> tuple[list[list[Span]], int]:
    """Viterbi's, keeping the two best scores of each state. Outside gains nothing."""
    n_words, n_slots = len(gains), gains.shape[1] // 2
    anywhere, within = np.array([0, _NEVER]), np.full((n_slots, 2), _NEVER)
    continues, winners = np.zeros((n_words, n_slots), bool), []
    for word, row in enumerate(gains):
        begun = np.maximum(anywhere + row[::2, None], _NEVER)
        carried = np.where(within > _NEVER, within + row[1::2, None], _NEVER)
        continues[word] = carried[:, 0] > begun[:, 0]
        within = np.sort(np.concatenate([begun, carried], axis=1))[:, :1:-1]
        winners.append(int(within[:, 0].argmax()) if within[:, 0].max() > anywhere[0] else None)
        anywhere = np.sort(np.concatenate([anywhere, within.ravel()]))[:-3:-1]
    spans: list[list[Span]] = [[] for _ in range(n_slots)]
    end = n_words
    while end:
        first = end - 1
        if (slot := winners[first]) is not None:
            while continues[first, slot]:
                first -= 1
            spans[slot].insert(0, Span(first, end))
        end = first
    return spans, int(anywhere[0] - anywhere[1])
