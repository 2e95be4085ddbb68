"""What the network is shown: batches of sentences, each with what its heads should say."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgellm.grammar.heads import SCOPE, Heads
from edgellm.tokenizer.words import FEATURES, Vocabulary
from edgellm.training.augment import Augmenter
from edgellm.training.labels import UNKNOWN, Row
from edgellm.training.teacher import Teacher

BATCH = 64
UNTAGGED = -1
_MOST_WORDS = 640  # in a batch, or else long sentences would wait too long for their like
_RIDGE = 0.01  # of the classifier on the teacher's embeddings
_BABBLE = 0.04  # of the sentences


class Batch(NamedTuple):
    features: Tensor  # [batch, words, features]
    choices: Tensor  # [batch, choices]: probabilities, which add up to a field's weight
    tags: Tensor  # [batch, words]
    meanings: Tensor | None  # [batch, width]: the teacher's embedding, or zeros


@dataclass(frozen=True)
class Taught:
    """Sentences that the teacher has read."""

    sentences: list[list[str]]
    choices: Tensor
    meanings: Tensor


def targets(rows: Sequence[Row], heads: Heads) -> Tensor:
    """[rows, choices]. A sentence that is no command should leave every enum undecided."""
    wanted = np.zeros((len(rows), heads.n_choices), np.float32)
    for own, row in zip(wanted, rows, strict=True):
        own[int(row.outcomes is not None)] = 1
        for number, head in enumerate(heads.fields):
            if row.outcomes is None and head.slot is None:
                own[head.first : head.first + len(head.outcomes)] = 0.5 / len(head.outcomes)
            elif row.outcomes is not None and row.outcomes[number] != UNKNOWN:
                own[head.first + row.outcomes[number]] = 1
    return torch.from_numpy(wanted)


class Softmaxes:
    """The log-softmax of each field's own logits, for all fields at once."""

    def __init__(self, heads: Heads) -> None:
        sizes = torch.tensor([SCOPE, *(len(head.outcomes) for head in heads.fields)])
        self.field = torch.arange(len(sizes)).repeat_interleave(sizes)
        self.members = functional.one_hot(self.field).float()

    def __call__(self, logits: Tensor) -> Tensor:
        places = self.field.expand_as(logits)
        tops = logits.new_full((len(logits), self.members.shape[1]), -torch.inf)
        below = logits - tops.scatter_reduce(1, places, logits.detach(), "amax")[:, self.field]
        return below - (below.exp() @ self.members).log() @ self.members.T


def teach(teacher: Teacher, augmenter: Augmenter, most: int) -> Taught:
    """Fits a classifier to the teacher's view of some examples, and has it answer new sentences."""
    heads, rng = augmenter.heads, augmenter.rng
    rows = rng.sample(list(augmenter.rows), min(len(augmenter.rows), most // 2))
    rows += [augmenter.babble() for _ in range(len(rows) // 30 + 8)]
    invented = dict.fromkeys(tuple(augmenter.invent()) for _ in range(most - len(rows)))
    sentences = [row.words for row in rows] + [list(words) for words in invented]
    texts = [" ".join(words).replace(" '", "'") for words in sentences]
    meanings = teacher.embed(texts, "Asking the teacher")
    meanings = functional.normalize(meanings - meanings[: len(rows)].mean(0))
    known, softmaxes = targets(rows, heads), Softmaxes(heads)
    inputs = functional.pad(meanings, (0, 1), value=0.3)
    weight = torch.zeros(inputs.shape[1], heads.n_choices, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight], max_iter=40, history_size=10)

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = -(known * softmaxes(inputs[: len(rows)] @ weight)).sum()
        total = (misfit + _RIDGE * weight.square().sum()) / len(rows)
        total.backward()
        return total

    optimiser.step(loss)
    choices = softmaxes(inputs @ weight.detach()).exp()
    choices[:, SCOPE:] *= 0.5 + 0.5 * choices[:, 1:SCOPE]
    for head in heads.slots:  # the gist of a sentence says little about which fields it fills
        choices[:, head.first : head.first + len(head.outcomes)] = 0
    choices[: len(rows)] = known
    return Taught(sentences, choices, meanings)


class Lessons:
    def __init__(
        self, augmenter: Augmenter, vocabulary: Vocabulary, taught: Taught | None, share: float
    ) -> None:
        """`share` of the sentences are the teacher's."""
        self.augmenter, self.vocabulary, self.taught = augmenter, vocabulary, taught
        self.share = share if taught else 0
        self._features = lru_cache(100_000)(
            lambda word: np.array(vocabulary.features(word), np.int64).tobytes()
        )

    def batches(self, rows: Sequence[Row]) -> Iterator[Batch]:
        """Without end. A batch's sentences have one length, so nothing is padded or masked."""
        augmenter, taught, rng = self.augmenter, self.taught, self.augmenter.rng
        choices = targets([*rows, augmenter.babble()], augmenter.heads)
        choices = torch.cat([choices, taught.choices]) if taught else choices
        known = functional.pad(taught.meanings, (0, 0, 1, 0)) if taught else None
        own, theirs = _shuffled(len(rows), rng), _shuffled(len(choices) - len(rows) - 1, rng)
        waiting: dict[int, list[tuple[list[str], list[int], int]]] = defaultdict(list)
        while True:
            if (draw := rng.random()) < _BABBLE:
                words = augmenter.babble().words
                tags, place = [UNTAGGED] * len(words), len(rows)
            elif taught and draw < _BABBLE + self.share:
                words = taught.sentences[index := next(theirs)]
                tags, place = [UNTAGGED] * len(words), len(rows) + 1 + index
            else:
                words, tags = augmenter.vary(rows[place := next(own)])
            (alike := waiting[len(words)]).append((words, tags, place))
            if len(alike) == BATCH or len(alike) * len(words) >= _MOST_WORDS:
                sentences, all_tags, places = zip(*waiting.pop(len(words)), strict=True)
                at = torch.tensor(places)
                meanings = None if known is None else known[(at - len(rows)).clamp(min=0)]
                yield Batch(
                    self.encode(sentences),
                    choices[at],
                    torch.from_numpy(np.array(all_tags)),
                    meanings,
                )

    def encode(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """They have the same length."""
        flat = bytearray().join(self._features(word) for words in sentences for word in words)
        return torch.frombuffer(flat, dtype=torch.int64).view(len(sentences), -1, FEATURES)


def _shuffled(count: int, rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(range(count), count)
