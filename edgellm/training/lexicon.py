"""Chooses the vocabulary, and what the teacher knows of each piece."""

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from edgellm.grammar.numbers import NUMBER_WORDS
from edgellm.tokenizer.words import CONTINUES, Vocabulary
from edgellm.training.labels import Row
from edgellm.training.teacher import Teacher

_NEIGHBOURS = 6
_MEANING_WIDTH, _MEANING_SCALE = 256, 6
_ENDINGS = ("s", "es", "ed", "d", "ing", "er", "ly")
_MOST_OWN_WORDS = 12_000  # that get neighbours


@dataclass(frozen=True)
class Lexicon:
    vocabulary: Vocabulary
    meanings: Tensor | None  # [pieces, the teacher's width]
    words: list[str]  # the teacher's commoner ones, in the vocabulary or not
    neighbours: dict[str, list[str]]


def choose_lexicon(rows: Sequence[Row], teacher: Teacher | None, sizes: Vocabulary) -> Lexicon:
    piece_rows, buckets = sizes.piece_rows, sizes.buckets
    counts = Counter(word for row in rows for word in row.words)
    own = [word for word, _ in counts.most_common(_MOST_OWN_WORDS)]
    letters = string.ascii_lowercase + string.digits
    basics = [*letters, *(CONTINUES + end for end in (*letters, *_ENDINGS)), *NUMBER_WORDS]
    if teacher is None:
        wanted = [*own[: piece_rows // 2], *basics, *own]
        return Lexicon(Vocabulary.of(wanted, piece_rows, buckets), None, [], {})

    theirs = teacher.pieces()
    vectors = teacher.rows([*own, *theirs])
    own_vectors, their_vectors = vectors[: len(own)], vectors[len(own) :]
    is_word = torch.tensor([not piece.startswith(CONTINUES) for piece in theirs])
    # How often a piece may be met: by its rank, and by how common its neighbours are here.
    worth = 0.25 * 2000 / (torch.arange(len(theirs)) + 2000)
    neighbours = {}
    for first in range(0, len(own), 1024):
        likeness = own_vectors[first : first + 1024] @ their_vectors.T * is_word
        nearest = likeness.topk(min(2 * _NEIGHBOURS, len(theirs)))
        for word, scores, places in zip(own[first:], *nearest, strict=False):
            worth[places] += 0.1 * scores.clamp(min=0) ** 2 * min(counts[word], 30) ** 0.7
            others = [theirs[place] for place in places.tolist() if theirs[place] != word]
            neighbours[word] = others[:_NEIGHBOURS]
    ranking = dict(zip(theirs, worth.tolist(), strict=True))
    for word, count in counts.items():
        ranking[word] = ranking.get(word, 0) + 0.15 * count
    wanted = [*basics, *sorted(ranking, key=lambda piece: -ranking[piece])]
    vocabulary = Vocabulary.of(wanted, piece_rows, buckets)
    meanings = teacher.rows(vocabulary.pieces)
    said = teacher.embed([p.removeprefix(CONTINUES) for p in vocabulary.pieces], "Reading words")
    meanings = torch.cat([meanings, functional.normalize(said - said.mean(0))], 1) * 0.5**0.5
    whole = torch.tensor([0.5 if p.startswith(CONTINUES) else 1.0 for p in vocabulary.pieces])
    meanings = meanings * whole[:, None] * _MEANING_SCALE
    directions = torch.linalg.eigh(meanings.T @ meanings)[1].flip(1)
    meanings = meanings @ directions[:, :_MEANING_WIDTH]
    words = [piece for piece in theirs if piece.isalpha()][: 2 * piece_rows]
    return Lexicon(vocabulary, meanings, words, neighbours)
