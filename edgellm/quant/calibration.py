"""The text that the quantiser learns from: how much of each kind a model of some size gets."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import Ints
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.quant import texts
from edgellm.quant.algebra import NUMPY, Algebra, choose_algebra
from edgellm.quant.checkpoint import Arrays, Checkpoint
from edgellm.quant.distance import Text
from edgellm.quant.hessian import small_batches
from edgellm.quant.samples import Purpose, count_weights, sample_batches, sample_length
from edgellm.quant.slices import slices_of
from edgellm.quant.survey import Survey, take_survey

ROUND_SAMPLES = 64  # `best` takes two rounds
_ROUNDS = {"normal": 1, "best": 2}
HELD_OUT_SAMPLES, HELD_OUT_LENGTH = 16, 128
_BATCH_TOKENS = 512
_SCORED_OF_CHAT = 80
_QUICK_TOKENS = 256  # of passages, and as many of chats
_MAX_TEXT_LENGTH = 1 << 22  # characters. A longer text is read in evenly spaced stretches
_STRETCHES = 128
# Writing samples takes the whole float model, at a quarter of the speed of reading text.
_SAMPLE_WEIGHTS = 1 << 32  # samples times the model's weights
_FEWEST_SAMPLES = 16
_SURVEY_WEIGHTS, _FEWEST_SURVEYED = 15 * 10**11, 1024  # tokens times weights, and tokens
_READ_WEIGHTS, _FEWEST_READ = 13 * 10**12, 4096  # the same for the text that is rounded on
_REFIT_TOKENS = 4  # for each column of the widest matrix. With fewer, a fit finds only noise


@dataclass(frozen=True)
class Calibration:
    model: Model
    graph: Graph  # of the model, with any types
    options: Options
    checkpoint: Checkpoint
    progress: Progress

    def samples(self, count: int, purpose: Purpose, length: int | None = None) -> Ints:
        """[count, length]"""
        shape, tokenizer = (count, length or sample_length(self.graph)), self.model.tokenizer

        def write() -> Arrays:
            with self.progress.task("Writing samples", math.prod(shape)) as advance:
                seed = self.options.seed
                batches = sample_batches(self.graph, tokenizer, shape, purpose, seed, advance)
                return {"tokens": np.concatenate(list(batches))}

        return self.checkpoint.stage(f"samples to {purpose.name.lower()} on", write)["tokens"]

    def text(self, most: int) -> list[Ints]:
        """At most that many evenly spaced chunks of the user's text, each a batch [1, length]."""
        text, tokenizer = self.options.calibration, self.model.tokenizer
        if text is None or tokenizer is None:
            return []
        if len(text) > _MAX_TEXT_LENGTH:
            size, stride = _MAX_TEXT_LENGTH // _STRETCHES, len(text) // _STRETCHES
            text = "\n".join(text[i * stride :][:size] for i in range(_STRETCHES))
        ids, start = tokenizer.encode(text, start=False), tokenizer.start_tokens
        if not ids:
            raise InputError("The calibration text has no tokens. Leave out --calibration.")
        step = max(sample_length(self.graph) - len(start), 1)
        firsts = range(0, len(ids), step)
        chosen = firsts[:: math.ceil(len(firsts) / most)]
        return [np.array([[*start, *ids[first : first + step]]]) for first in chosen]

    @cached_property
    def algebra(self) -> Algebra:
        is_quick = self.options.effort == "quick"
        return NUMPY if is_quick else choose_algebra(count_weights(self.graph), self.progress)

    @property
    def batches(self) -> list[Ints]:
        """Every batch [samples, length]. The surveyed ones come first, in the survey's order."""
        surveyed = [batch for kind in self._surveyed for batch in kind]
        pairs = zip(self._kinds, self._surveyed, strict=True)
        return surveyed + [batch for kind, done in pairs for batch in kind[len(done) :]]

    @property
    def n_surveyed(self) -> int:
        return sum(map(_size, self._surveyed))

    @property
    def refits(self) -> bool:
        widest = max(c.shape[1] for c in self.graph.constants.values() if c.is_matrix)
        return len(self.batches) > 1 and _size(self.batches) >= _REFIT_TOKENS * widest

    def survey(self) -> Survey:
        def take() -> Arrays:
            graph, slices = self.graph, slices_of(self.graph, self.model.spec)
            rng, feedback = np.random.default_rng(self.options.seed), self.options.effort != "quick"
            whole, done, algebra = None, 0, self.algebra
            with self.progress.task("Measuring what errors cost", self.n_surveyed) as advance:
                for batches in self._surveyed:
                    part = take_survey(graph, slices, batches, rng, advance, feedback, algebra)
                    done += _size(batches)
                    if whole:
                        whole.absorb(part, _size(batches) / done)
                    whole = whole or part
            assert whole
            return whole.as_arrays()

        return Survey.from_arrays(self.checkpoint.stage("survey", take))

    def held_out(self) -> list[Text]:
        """What no effort calibrates on. Of a chat only the end is scored, not its preamble."""
        tokenizer, length = self.model.tokenizer, sample_length(self.graph, _BATCH_TOKENS)
        general = [] if self._is_small else [*texts.passages(tokenizer, length, held_out=True)]
        if not general:
            general = [self.samples(HELD_OUT_SAMPLES, Purpose.CHOOSE, min(length, HELD_OUT_LENGTH))]
        return [Text(row.tolist()) for batch in general for row in batch] + [
            Text(chat[0].tolist(), max(chat.size - _SCORED_OF_CHAT, 0))
            for chat in texts.chats(tokenizer, length, held_out=True)
        ]

    @property
    def _is_small(self) -> bool:
        """Such a model may know only one kind of text, and can afford to write its own."""
        return count_weights(self.graph) * ROUND_SAMPLES <= _SAMPLE_WEIGHTS

    @cached_property
    def _kinds(self) -> list[list[Ints]]:
        """The batches of general text, of chats and of the user's text, if there are any."""
        tokenizer, length = self.model.tokenizer, sample_length(self.graph, _BATCH_TOKENS)
        passages, chats = texts.passages(tokenizer, length), texts.chats(tokenizer, length)
        if self.options.effort == "quick":
            kinds = [texts.first_tokens(kind, _QUICK_TOKENS) for kind in (passages, chats)]
            kinds[0] = kinds[0] or [self._random_tokens()]
        else:
            most = _ROUNDS[self.options.effort] * ROUND_SAMPLES
            built_in = [] if self._is_small else list(passages)
            count = most if self._is_small else _SAMPLE_WEIGHTS // count_weights(self.graph)
            own: list[Ints] = []
            if count >= _FEWEST_SAMPLES or not built_in:
                samples = self.samples(min(max(count, _FEWEST_SAMPLES), most), Purpose.CALIBRATE)
                own = list(small_batches([samples], min(_BATCH_TOKENS, samples.size // 2)))
            kinds = [texts.interleave(built_in, own), list(chats)]
            kinds = [*self._affordable(kinds, _READ_WEIGHTS, _FEWEST_READ), self.text(most)]
        return [kind for kind in kinds if kind]

    @cached_property
    def _surveyed(self) -> list[list[Ints]]:
        return self._affordable(self._kinds, _SURVEY_WEIGHTS, _FEWEST_SURVEYED)

    def _affordable(self, kinds: list[list[Ints]], budget: int, fewest: int) -> list[list[Ints]]:
        """The same share of each kind. `budget` is tokens times weights, and `fewest` tokens."""
        rounds = _ROUNDS.get(self.options.effort, 1)
        n_tokens = rounds * max(budget // count_weights(self.graph), fewest)
        share = n_tokens / sum(map(_size, kinds))
        return [texts.first_tokens(kind, math.ceil(share * _size(kind))) for kind in kinds]

    def _random_tokens(self) -> Ints:
        length = sample_length(self.graph, 64)
        shape = math.ceil(_QUICK_TOKENS / length), length
        return np.random.default_rng(self.options.seed).integers(self.graph.n_tokens, size=shape)


def _size(batches: list[Ints]) -> int:
    return sum(batch.size for batch in batches)
